"""Allocates as a service does: makes records, turns them into JSON and back, and indexes them. It takes a number of rounds."""

import json
import sys

index = {}
for turn in range(int(sys.argv[1])):
    records = [{"id": number, "name": f"user {turn} {number}", "tags": [str(number), "new"]} for number in range(1000)]
    for record in json.loads(json.dumps(records)):
        index[turn % 50, record["id"]] = record["name"].upper().split()
