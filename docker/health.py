#!/usr/bin/env python3
"""The images' health check. It exits with 0 if the node in this container is doing its job."""

import base64
import os
import sys
import time
import urllib.request
from pathlib import Path

# Every node, a worker too, touches this after each heartbeat that reaches its database.
heartbeat = Path(os.environ.get("FIRSTREAD_STATE", "/var/lib/firstread"), "heartbeat")
if time.time() - heartbeat.stat().st_mtime > 60:
    sys.exit("the node has no heartbeat")

if url := os.environ.get("FIRSTREAD_HEALTH_URL"):
    login = base64.b64encode(f"admin:{os.environ['ORTHANC_PASSWORD']}".encode()).decode()
    request = urllib.request.Request(url, headers={"Authorization": f"Basic {login}"})
    urllib.request.urlopen(request, timeout=10)
