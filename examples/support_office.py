"""The shops' back office for support.py: it hears the webhook, tells finance, and makes exports.

It stands for systems that a shop already has, and doesn't import callsheet.

pip install standardwebhooks
OFFICE_KEY=... python examples/support_office.py http://127.0.0.1:8000 8001
"""

import csv
import io
import json
import os
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

from standardwebhooks import Webhook, WebhookVerificationError


def make_exports(service: str) -> None:
    """A job is dropped only once its result is taken, and sending a result twice does no harm."""
    with closing(sqlite3.connect("support.db")) as db:
        for key, *whose in db.execute("SELECT * FROM exports").fetchall():
            orders = "SELECT id, item, cents FROM orders WHERE shop = ? AND customer = ?"
            csv.writer(text := io.StringIO()).writerows(db.execute(orders, whose))
            body = json.dumps({"result": text.getvalue(), "background": True}).encode()
            headers = {"Authorization": f"Bearer {os.environ['OFFICE_KEY']}"}
            urlopen(Request(f"{service}/api/calls/{quote(key)}/result", body, headers)).close()
            with db:
                db.execute("DELETE FROM exports WHERE key = ?", (key,))


class Office(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        secret = Path(".callsheet/webhook-secret").read_text().strip()
        try:
            event = Webhook(secret).verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.send_error(401)
        run = event["data"]
        for call in run["calls"]:
            if event["type"] == "unknown" or call["held"] == "approval":
                print(f"For finance at {run['tenant']}: {call['name']}, {run['url']}", flush=True)
            elif call["held"] == "later":
                make_exports(sys.argv[1])
        self.send_response(204)
        return self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[2])), Office).serve_forever()
