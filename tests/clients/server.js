// node server.js DIR NAME=PORT...: serves DIR/NAME.crt on each port, with a reply that every client is content with.
const fs = require("fs");
const http2 = require("http2");

const [folder, ...servers] = process.argv.slice(2);
for (const [name, port] of servers.map((server) => server.split("="))) {
  const [key, cert] = ["key", "crt"].map((kind) => fs.readFileSync(`${folder}/${name}.${kind}`));
  http2
    .createSecureServer({ key, cert, allowHTTP1: true }, (request, response) => {
      if (request.headers["content-type"] === "application/grpc") {
        response.setHeader("content-type", "application/grpc");
        response.addTrailers({ "grpc-status": "0" });
        response.end(Buffer.alloc(5));
      } else {
        response.setHeader("content-type", "text/html");
        response.end(request.url.startsWith("/index/") ? '<a href="demo-1.0.tar.gz">demo-1.0.tar.gz</a>' : "");
      }
    })
    .listen(Number(port), "127.0.0.1");
}
