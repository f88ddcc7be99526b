package cloudinit

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// configKeys are the top-level keys of cloud-init 26.2, without the deprecated ones.
const configKeys = `
	allow_public_ssh_keys ansible apk_repos apt apt_pipelining authkey_hash autoinstall bootcmd byobu_by_default
	ca_certs chef chpasswd cloud_config_modules cloud_final_modules cloud_init_modules create_hostname_file
	device_aliases disable_ec2_metadata disable_root disable_root_opts disk_setup drivers fan final_message fqdn
	fs_setup groups growpart grub_dpkg hostname keyboard landscape launch-index locale locale_configfile lxd
	manage_etc_hosts manage_resolv_conf mcollective merge_how merge_type migrate mount_default_fields mounts
	no_ssh_fingerprints ntp output package_reboot_if_required package_update package_upgrade packages password
	phone_home power_state prefer_fqdn_over_hostname preserve_hostname puppet random_seed reporting resize_rootfs
	resolv_conf rh_subscription rpi rsyslog runcmd salt_minion snap spacewalk ssh ssh_authorized_keys ssh_deletekeys
	ssh_fp_console_blacklist ssh_genkeytypes ssh_import_id ssh_key_console_blacklist ssh_keys ssh_publish_hostkeys
	ssh_pwauth ssh_quiet_keygen swap timezone ubuntu_pro updates user users vendor_data version wireguard
	write_files yum_repo_dir yum_repos zypper`

const userKeys = `
	name create_groups doas expiredate gecos groups hashed_passwd homedir inactive lock_passwd no_create_home
	no_log_init no_user_group passwd plain_text_passwd primary_group selinux_user shell snapuser ssh_authorized_keys
	ssh_import_id ssh_redirect_user sudo system uid`

const fileKeys = "path content source owner permissions encoding append defer"

// deprecatedKey returns what to do about a top-level key that is on its way out.
func deprecatedKey(key string) (suggestion string) {
	switch key {
	case "apt_update", "apt_upgrade", "apt_reboot_if_required":
		return useKey("package" + strings.TrimPrefix(key, "apt"))
	case "ca-certs", "grub-dpkg":
		return useKey(strings.ReplaceAll(key, "-", "_"))
	case "ubuntu_advantage":
		return useKey("ubuntu_pro")
	case "system_info":
		return "set it in the image's /etc/cloud/cloud.cfg.d"
	}
	return ""
}

func useKey(key string) string { return fmt.Sprintf("use %q", key) }

// likelyKey knows the mistakes that are no misspelling, such as keys that only Amazon Linux has.
func likelyKey(key string) string {
	switch key {
	case "repo_update":
		return "package_update"
	case "repo_upgrade":
		return "package_upgrade"
	case "repos":
		return "yum_repos"
	case "ssh_key", "sshkeys", "authorized_keys", "ssh_authorised_keys":
		return "ssh_authorized_keys"
	case "files":
		return "write_files"
	case "mode":
		return "permissions"
	case "password":
		return "plain_text_passwd"
	}
	return ""
}

func (l *linter) topLevelKeys(root *yaml.Node) {
	known := strings.Fields(configKeys)
	for key, value := range pairs(root) {
		switch suggestion := deprecatedKey(key.Value); {
		case suggestion != "":
			l.deprecated(key, suggestion)
		case key.Value == "network":
			l.warn(key.Line, "user-data cannot set the network, so this is ignored", "move it to the seed's network-config")
		case key.Value == "user" && typeOf(value) == typeText:
			l.warn(key.Line, `a bare name for "user" is deprecated`, `write "user: {name: NAME}"`)
		default:
			l.knownKey(key, known)
		}
	}
	for key := range pairs(lookup(root, "chpasswd")) {
		if key.Value == "list" {
			l.deprecated(key, useKey("users"))
		}
	}
}

func (l *linter) entryKeys(entry *yaml.Node, keys string) {
	if entry.Kind != yaml.MappingNode {
		return
	}
	known := strings.Fields(keys)
	for key := range pairs(entry) {
		if modern := strings.ReplaceAll(key.Value, "-", "_"); modern != key.Value && slices.Contains(known, modern) {
			l.deprecated(key, useKey(modern))
		} else {
			l.knownKey(key, known)
		}
	}
}

func (l *linter) deprecated(key *yaml.Node, suggestion string) {
	l.warn(key.Line, keyName(key)+" is deprecated", suggestion)
}

// knownKey only warns, since a distribution may add keys of its own.
func (l *linter) knownKey(key *yaml.Node, known []string) {
	if l.warnings >= maxFindings || key.Kind != yaml.ScalarNode || key.Value == "<<" || isTemplated(key) ||
		slices.Contains(known, key.Value) {
		return
	}
	suggestion := "remove it, or check its indentation"
	if meant := nearest(key.Value, known); meant != "" {
		suggestion = fmt.Sprintf("did you mean %q?", meant)
	}
	l.warn(key.Line, keyName(key)+" is unknown, and cloud-init ignores it", suggestion)
}

func nearest(key string, known []string) (best string) {
	if len(key) > 64 {
		return ""
	}
	key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
	if likely := likelyKey(key); slices.Contains(known, likely) {
		return likely
	}
	limit := min(3, 1+len(key)/5) + 1
	for _, candidate := range known {
		if d := editDistance(key, candidate); d < limit {
			best, limit = candidate, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
