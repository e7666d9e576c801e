"""Logs numbered lines through one of Python's rotating handlers, which deletes no file.

usage: rotating_logger.py size|time PATH FIRST END WIDTH
"""

import logging
import sys
import time
from logging.handlers import RotatingFileHandler, TimedRotatingFileHandler


def main() -> None:
    kind, path = sys.argv[1:3]
    first, end, width = map(int, sys.argv[3:])
    handler: logging.Handler
    if kind == "size":
        handler = RotatingFileHandler(path, maxBytes=128 << 10, backupCount=50)
    else:
        handler = TimedRotatingFileHandler(path, when="S", utc=True)
    logging.basicConfig(handlers=[handler], format="%(message)s", level=logging.INFO)
    logger = logging.getLogger("app")
    for number in range(first, end):
        logger.info(f"{number:09}".ljust(width - 1, "."))
        if number % 10 == 0:
            time.sleep(0.002)


if __name__ == "__main__":
    main()
