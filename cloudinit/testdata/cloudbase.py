"""Prints what cloudbase-init makes of the unpacked config drive in argv[1]. Windows itself is a recorder."""
import json
import sys
from unittest import mock

from cloudbaseinit.metadata.services import configdrive
from cloudbaseinit.plugins.common import networkconfig, sethostname, userdatautils

# load() would search the machine's drives, and is never called.
service = configdrive.ConfigDriveService()
service._metadata_path = sys.argv[1]

windows = mock.Mock()
windows.get_network_adapter_name_by_mac_address.side_effect = lambda mac: "NIC " + mac
windows.set_static_network_config.return_value = False
with mock.patch("cloudbaseinit.osutils.factory.get_os_utils", return_value=windows):
    sethostname.SetHostNamePlugin().execute(service, {})
    networkconfig.NetworkConfigPlugin().execute(service, {})

json.dump({
    "instance": service.get_instance_id(),
    "admin": [service.get_admin_username(), service.get_admin_password()],
    "script": [s.extension for s in userdatautils._SCRIPTS if s.script_type and s.script_type.search(service.get_decoded_user_data())],
    "calls": [" ".join([name, *map(str, args)]) for name, args, _ in windows.method_calls if not name.startswith(("get_", "enable_"))],
}, sys.stdout)
