"""proxy.py URL: a reverse proxy on a free loopback port, which it prints."""
import http.client
import http.server
import sys


class Proxy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = http.client.HTTPConnection(sys.argv[1].split("//")[1])
        server.request("GET", self.path, headers={"X-Forwarded-For": self.client_address[0]})
        reply = server.getresponse()
        self.send_response_only(reply.status)
        self.end_headers()
        self.wfile.write(reply.read())


proxy = http.server.HTTPServer(("127.0.0.1", 0), Proxy)
print(proxy.server_port, flush=True)
proxy.serve_forever()
