"""A TCP relay in front of the tests' Postgres, which fails in the ways that a network does."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._port = urlsplit(url).port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._server.getsockname()[1]}/")
        self.drops = 0
        self._sockets, self._muted = [], []
        self._words = ()
        self._is_cut = False

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.cut()
        _hang_up(self._server)
        for one in (self._server, *self._sockets):
            one.close()

    def cut(self):
        """Drop every connection, and refuse new ones."""
        self._is_cut = True
        _hang_up(*self._sockets)

    def mend(self):
        self._is_cut = False

    def mute(self):
        """Leave the present connections open, but pass nothing more on."""
        self._muted = list(self._sockets)

    def drop_after(self, *words):
        """Once a client has sent each of these in turn, drop it in place of the server's answer."""
        self._words = words

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                if self._is_cut:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, server]
                doomed = threading.Event()
                for way in [(client, server, doomed, True), (server, client, doomed, False)]:
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source, target, doomed, from_client):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(65536):
                if from_client and self._words and self._words[0] in data:
                    self._words = self._words[1:]
                    if not self._words:
                        self.drops += 1
                        doomed.set()
                if doomed.is_set() and not from_client:
                    break
                if source not in self._muted:
                    target.sendall(data)
        _hang_up(source, target)


def _hang_up(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
