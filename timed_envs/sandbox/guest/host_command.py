"""The client of a command that the host answers. The supervisor relays the request."""

import json
import socket
import sys

ADDRESS_PREFIX = "\0"  # abstract, and so private to the sandbox's network namespace

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(ADDRESS_PREFIX + sys.argv[1])
        response = json.load(connection.makefile())
    print(response["text"])
    sys.exit(response["status"])
