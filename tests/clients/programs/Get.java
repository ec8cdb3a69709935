// Calls the URL that it is given. Without one, it calls each on standard input and prints yes or no.
public class Get {
    public static void main(String[] args) throws Exception {
        if (args.length > 0) {
            get(args[0]);
            return;
        }
        for (java.util.Scanner urls = new java.util.Scanner(System.in); urls.hasNextLine();) {
            try {
                get(urls.nextLine());
                System.out.println("yes");
            } catch (javax.net.ssl.SSLException refusal) {
                System.out.println("no");
            }
        }
    }

    static void get(String url) throws Exception {
        new java.net.URL(url).openStream().close();
    }
}
