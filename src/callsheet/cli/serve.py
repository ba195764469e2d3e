"""`serve`: the HTTP service."""

from argparse import Namespace
from functools import partial
from typing import Any

from callsheet.cli.loading import load_agent
from callsheet.server import serve as service


def serve(args: Namespace) -> int:
    options: dict[str, Any] = {
        "pool": args.pool,
        "queue": args.queue,
        "rate": args.rate,
        "drain_seconds": args.drain,
        "public_url": args.public_url,
        "webhook": args.webhook,
        "keep_days": args.keep,
        "cors": args.cors and [origin.strip() for origin in args.cors.split(",")],
    }
    if args.temporal:
        from callsheet.cli.cluster import handing_over

        options["lifespan_extra"] = handing_over(args)
    service.serve(
        partial(load_agent, args),
        host=args.host,
        port=args.port,
        workers=args.workers,
        keys=args.keys,
        **{name: value for name, value in options.items() if value is not None},
    )
    return 0
