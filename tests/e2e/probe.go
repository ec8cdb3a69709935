// A static TLS client for images that have no shell, and the servers that every client calls.
//
// With no arguments it prints a verdict for each of $SERVERS. Otherwise it takes these steps in order, and prints
// "STEP: RESULT" for each that has one:
//
//	trust         the verdicts, with the roots that Go finds; it looks only once
//	roots=FILE    the verdicts with this file alone, as for a client with one built-in path
//	env=NAME      the variable's value, or "unset"
//	clear         unset every variable
//	tree          the container's files
//	restart=FILE  end here, and keep what was printed in FILE; the second run prints that too, after "earlier"
//	stay          print "staying" and keep running
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var servers = strings.Fields(os.Getenv("SERVERS"))
var printed []string

func main() {
	serve := flag.String("serve", "", "serve the current folder and /sidecar at this address, with the certificate in -pem")
	pem := flag.String("pem", "", "a file with a certificate and its key")
	flag.Parse()
	if *serve != "" {
		http.Handle("/", http.FileServer(http.Dir(".")))
		http.HandleFunc("/sidecar", sidecarWebhook)
		log.Fatal(http.ListenAndServeTLS(*serve, *pem, *pem, nil))
	}
	if flag.NArg() == 0 {
		fmt.Println(verdicts(nil))
	}
	for _, step := range flag.Args() {
		result, err := take(step)
		if err != nil {
			result = err.Error()
		}
		if result != "" {
			printed = append(printed, step+": "+result)
			fmt.Println(printed[len(printed)-1])
		}
	}
}

func take(step string) (string, error) {
	switch name, argument, _ := strings.Cut(step, "="); name {
	case "trust":
		return verdicts(nil), nil
	case "roots":
		text, err := os.ReadFile(argument)
		if err != nil {
			return "", err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(text)
		return verdicts(roots), nil
	case "env":
		if value, isSet := os.LookupEnv(argument); isSet {
			return value, nil
		}
		return "unset", nil
	case "clear":
		os.Clearenv()
	case "tree":
		return tree()
	case "restart":
		// The kubelet may remove the first run's container, and its log with it, before the second has started.
		if earlier, err := os.ReadFile(argument); err == nil {
			for _, line := range strings.Split(string(earlier), "\n") {
				fmt.Println("earlier", line)
			}
			return "second run", nil
		}
		if err := os.WriteFile(argument, []byte(strings.Join(append(printed, step+": first run"), "\n")), 0o644); err != nil {
			return "", err
		}
		os.Exit(0)
	case "stay":
		fmt.Println("staying")
		time.Sleep(time.Hour)
	default:
		log.Fatalf("there is no step %q", name)
	}
	return "", nil
}

func verdicts(roots *x509.CertPool) string {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: 2 * time.Minute}
	var words []string
	for _, url := range servers {
		words = append(words, verdict(client, url))
	}
	return strings.Join(words, " ")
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

// A word for each entry: FOLDER/, LINK->TARGET or FILE.
func tree() (string, error) {
	// The runtime's, the kubelet's, the test's, and rootgraft's own.
	skipped := []string{"/dev", "/proc", "/sys", "/var/run", "/state", "/.rootgraft"}
	var words []string
	err := filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case slices.Contains(skipped, path):
			return fs.SkipDir
		case err != nil || path == "/":
			return err
		case entry.IsDir():
			path += "/"
		case entry.Type() == fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			path += "->" + target
		}
		words = append(words, path)
		return err
	})
	return strings.Join(words, " "), err
}
