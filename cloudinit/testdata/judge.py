"""Lets the installed cloud-init judge documents. It runs no boot stage and no module.

Reads {"task": ..., "inputs": [base64, ...]} and prints one result for each input.
"""
import base64
import copy
import json
import logging
import os
import subprocess
import sys
import tempfile

import yaml
from cloudinit import handlers, helpers, user_data, util
from cloudinit.config import cc_write_files, schema
from cloudinit.distros import ug_util
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
from cloudinit.handlers.jinja_template import JinjaTemplatePartHandler
from cloudinit.handlers.shell_script import ShellScriptPartHandler
from cloudinit.net import eni, netplan, network_state, networkd

INSTANCE_DATA = {"ds": {"meta_data": {"provider-id": "proxmox://1234", "local_hostname": "web-1"}}}


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.seen = []

    def emit(self, record):
        self.seen.append(record.getMessage())


class Source:
    def get_instance_id(self):
        return "test"


class Distro:
    def get_default_user(self):
        return {"name": "debian"}


def read(path):
    with open(path, encoding="utf-8") as f:
        return f.read()


def check_schema(config, **kwargs):
    try:
        schema.validate_cloudconfig_schema(config, strict=True, log_deprecations=True, **kwargs)
    except schema.SchemaValidationError as e:
        logging.warning("schema: %s", e)


def run_handlers(blob, paths):
    with open(paths.get_runpath("instance_data_sensitive"), "w") as f:
        json.dump(INSTANCE_DATA, f)
    plain = [CloudConfigPartHandler(paths), ShellScriptPartHandler(paths)]
    every = plain + [JinjaTemplatePartHandler(paths, sub_handlers=plain)]
    registry = helpers.ContentHandlers()
    for h in every:
        registry.register(h)
        handlers.call_begin(h, None, "once-per-instance")
    state = {"handlers": registry, "data": None, "frequency": "once-per-instance", "excluded": []}
    try:
        handlers.walk(user_data.UserDataProcessor(paths).process(blob), handlers.walker_callback, data=state)
    except UnicodeError as e:
        logging.warning("%s", e)
    for h in every:
        handlers.call_end(h, None, "once-per-instance")


def merged_config(blob, tmp):
    paths = helpers.Paths({"cloud_dir": tmp, "run_dir": tmp}, Source())
    run_handlers(blob, paths)
    scripts = paths.get_ipath_cur("scripts")
    names = sorted(os.listdir(scripts)) if os.path.isdir(scripts) else []
    return util.load_yaml(read(paths.get_ipath("cloud_config")), default={}), names


def effect(blob, tmp):
    """What user-data comes to, once its parts are rendered and merged."""
    config, scripts = merged_config(blob, tmp)
    check_schema(config)
    users, _ = ug_util.normalize_users_groups(copy.deepcopy({"users": ["default"], **config}), Distro())
    files = {}
    for f in config.get("write_files") or []:
        content = cc_write_files.extract_contents(f["content"], cc_write_files.canonicalize_extraction(f.get("encoding")))
        files[f["path"]] = base64.b64encode(util.encode_text(content)).decode()
    script = util.shellify(config.get("runcmd") or [])
    return {"config": config, "users": sorted(users), "files": files, "script": script, "scripts": scripts}


def applied(blob, tmp):
    """Whether anything at all comes of user-data."""
    config, scripts = merged_config(blob, tmp)
    return {"applied": bool(config or scripts)}


def load(blob, tmp):
    return {"config": util.load_yaml(blob)}


def types(blob, tmp):
    try:
        return {"type": type(yaml.safe_load(b"key: " + blob)["key"]).__name__}
    except (yaml.YAMLError, ValueError):
        return {"type": "unreadable"}


def network(blob, tmp):
    """What netplan's generator makes of a network-config, after cloud-init has converted it."""
    config = util.load_yaml(blob)
    if hasattr(schema, "SchemaType"):
        kind = getattr(schema.SchemaType, "NETWORK_CONFIG_V%d" % config["version"])
        check_schema({"network": config}, schema=schema.get_schema(kind), schema_type=schema.SchemaType.NETWORK_CONFIG)
    netplan.Renderer.features = []  # found by running netplan, which needs a booted system
    netplan.features = lambda: []
    renderer = netplan.Renderer({"postcmds": False})
    state = network_state.parse_net_config_data(copy.deepcopy(config), skip_broken=False, renderer=renderer)
    util.write_file(tmp + "/etc/netplan/50-cloud-init.yaml", renderer._render_content(state), mode=0o600)
    done = subprocess.run(["/usr/libexec/netplan/generate", "--root-dir", tmp], capture_output=True, text=True)
    if done.returncode:
        logging.warning("netplan: %s", done.stderr)
    out = tmp + "/run/systemd/network"
    units = {name: read(out + "/" + name) for name in (os.listdir(out) if os.path.isdir(out) else [])}
    if "vrfs" not in config:  # the other renderers must at least not crash
        state = network_state.parse_net_config_data(copy.deepcopy(config), skip_broken=False)
        units["interfaces"] = eni.Renderer()._render_interfaces(state)
        networkd.Renderer()._render_content(state)
    return {"units": units}


def main():
    request = json.load(sys.stdin)
    task = {f.__name__: f for f in (effect, applied, load, types, network)}[request["task"]]
    results = []
    for blob in request["inputs"]:
        complaints = Complaints()
        logging.getLogger().handlers = [complaints]
        with tempfile.TemporaryDirectory() as tmp:
            results.append({**task(base64.b64decode(blob or ""), tmp), "complaints": complaints.seen})
    json.dump(results, sys.stdout, default=repr)


main()
