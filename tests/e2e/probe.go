// A static TLS client for images that have no shell, and the servers that every client calls.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

func main() {
	serve := flag.String("serve", "", "serve the current folder at this address, with the certificate in -pem")
	pem := flag.String("pem", "", "a file with a certificate and its key")
	roots := flag.String("roots", "", "trust this file alone, as a client with one built-in path does")
	variable := flag.String("print", "", "first print this environment variable")
	stay := flag.Bool("stay", false, "keep running afterwards")
	flag.Parse()
	if *serve != "" {
		log.Fatal(http.ListenAndServeTLS(*serve, *pem, *pem, http.FileServer(http.Dir("."))))
	}

	var words []string
	if *variable != "" {
		words = append(words, os.Getenv(*variable))
	}
	config := &tls.Config{}
	if *roots != "" {
		text, err := os.ReadFile(*roots)
		if err != nil {
			log.Fatal(err)
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(text)
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: 2 * time.Minute}
	for _, url := range strings.Fields(os.Getenv("SERVERS")) {
		words = append(words, verdict(client, url))
	}
	fmt.Println(strings.Join(words, " "))
	if *stay {
		time.Sleep(time.Hour)
	}
}

func verdict(client *http.Client, url string) string {
	_, err := client.Get(url)
	switch {
	case err == nil:
		return "trusted"
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return "refused"
	}
	return err.Error()
}
