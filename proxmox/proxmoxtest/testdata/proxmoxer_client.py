"""Logs in with a password, clones the template, uploads an ISO through another node, and waits for both tasks."""
import os
import sys
import time

from proxmoxer import ProxmoxAPI

api = ProxmoxAPI(
    os.environ["PROXMOX_URL"].removeprefix("https://"),
    user=os.environ["PROXMOX_USERNAME"],
    password=os.environ["PROXMOX_PASSWORD"],
    verify_ssl=os.environ["PROXMOX_CA_FILE"],
)


def wait(upid):
    while (task := api.nodes(upid.split(":")[1]).tasks(upid).status.get())["status"] == "running":
        time.sleep(0.02)
    print(task["type"], task["exitstatus"])


wait(api.nodes("pve1").qemu(9000).clone.post(newid=api.cluster.nextid.get(), name="from-python", target="pve2"))
with open(sys.argv[1], "rb") as iso:
    wait(api.nodes("pve2").storage("local").upload.post(content="iso", filename=iso))
