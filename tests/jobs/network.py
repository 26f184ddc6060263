"""A proxy and a TLS front on loopback. Each relays to one port of 127.0.0.1, whatever it is asked for."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

HEAD_END = b"\r\n\r\n"


def make_certificates(folder):
    """`ca/` holds an authority, under its hashed name too, and `server.pem` is a certificate from it."""

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    (folder / "ca").mkdir()
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    openssl(f"{new} -subj /CN=authority -keyout ca.key -out ca/ca.pem -addext keyUsage=keyCertSign")
    openssl(f"{new} -subj /CN=stranger -keyout stranger.key -out stranger.pem")
    openssl(
        f"{new} -subj /CN=localhost -keyout server.key -out server.pem -CA ca/ca.pem -CAkey ca.key"
        " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    )
    openssl("rehash ca")


def tls_front(certificates, target):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem", certificates / "server.key")

    def serve(client):
        with context.wrap_socket(client, server_side=True) as secured:
            _relay(secured, target)

    return _listening(serve)


def proxy(target, seen):
    """Adds the head of each connection's first request to `seen`."""

    def serve(client):
        received = b""
        while HEAD_END not in received:
            if not (block := client.recv(65536)):
                return
            received += block
        seen.append(received.partition(HEAD_END)[0].decode())
        if received.startswith(b"CONNECT"):
            client.sendall(b"HTTP/1.1 200 OK" + HEAD_END)
            received = b""
        _relay(client, target, received)

    return _listening(serve)


def _relay(client, port, first=b""):
    with socket.create_connection(("127.0.0.1", port)) as upstream:
        upstream.sendall(first)
        other = {client: upstream, upstream: client}
        while True:
            for side in select.select(other, [], [])[0]:
                if not (block := side.recv(65536)):
                    return
                other[side].sendall(block)


@contextmanager
def _listening(serve):
    def handle(client, *_):
        with suppress(OSError):
            serve(client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
