package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const firewallMacros = `
	Amanda Auth BGP BitTorrent BitTorrent32 Ceph Citrix CVS DAAP DCC DHCPfwd DHCPv6 Distcc DNS Finger FTP Git GNUnet
	GRE HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS Mail MDNS MSNP
	MSSQL Munin MySQL NeighborDiscovery NNTP NNTPS NTP OpenVPN OSPF PCA Ping PMG POP3 POP3S PostgreSQL PPtP Printer
	Razor Rdate RDP RIP RNDC Rsync SANE SixXS SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy Squid SSH Submission SVN
	Syslog Telnet Telnets TFTP Time Trcrt VNC VNCL Web Webcache Webmin Whois`

var (
	ruleInterface = regexp.MustCompile(`^(net\d+)?$`)
	firstAddress  = regexp.MustCompile(`^[^,/-]*`)
)

// editedRule returns the rule as it reads back from the file. Aliases, IP sets and the names of protocols
// and ports are not looked up.
func editedRule(r *request, old section) (section, error) {
	rule, err := old.edited(r, ruleRequired, ruleOptional)
	if err != nil {
		return nil, badParam("delete", "%v", err)
	}
	maps.DeleteFunc(rule, func(_, value string) bool { return value == "-" })
	if err := cmp.Or(checkRule(rule), spellMacro(rule), noteIPVersion(rule)); err != nil {
		return nil, err
	}
	if rule["enable"] != "0" {
		rule["enable"] = "1"
	}
	if rule["type"] == "group" {
		maps.DeleteFunc(rule, func(key, _ string) bool { return slices.Contains(ruleMatches, key) })
	}
	return rule, nil
}

func checkRule(rule section) error {
	switch {
	case rule["type"] == "forward":
		return badParam("type", "invalid rule type 'forward' for rule_env 'vm'")
	case rule["type"] != "group" && !slices.Contains([]string{"ACCEPT", "DROP", "REJECT"}, rule["action"]):
		return badParam("action", "unknown action '%s'", rule["action"])
	case !ruleInterface.MatchString(rule["iface"]):
		return badParam("iface", `value does not match the regex pattern 'net\d+'`)
	case rule["icmp-type"] != "" && !strings.Contains(rule["proto"], "icmp"):
		return badParam("proto", "missing property - 'icmp-type' requires this property")
	}
	for _, port := range []string{"dport", "sport"} {
		if err := checkPorts(rule[port]); err != nil {
			return badParam(port, "invalid format - %v\n", err)
		}
		if rule[port] != "" && rule["proto"] == "" {
			return badParam("proto", "missing property - '%s' requires this property", port)
		}
	}
	return nil
}

func checkPorts(list string) error {
	count := 0
	for item := range strings.SplitSeq(list, ",") {
		var ends []int
		for text := range strings.SplitSeq(item, ":") {
			if port, err := strconv.Atoi(text); err == nil && port > 65535 {
				return fmt.Errorf("invalid port '%d'", port)
			} else if err == nil {
				ends = append(ends, port)
			}
		}
		if len(ends) == 2 && ends[0] > ends[1] {
			return fmt.Errorf("backwards range '%s' not allowed, did you mean '%d:%d'?", item, ends[1], ends[0])
		}
		count += len(ends)
	}
	if count > 15 {
		return errors.New("too many entries in port list (> 15 numbers)")
	}
	return nil
}

// spellMacro gives a macro the server's own letter case.
func spellMacro(rule section) error {
	if rule["macro"] == "" {
		return nil
	}
	for name := range strings.FieldsSeq(firewallMacros) {
		if strings.EqualFold(name, rule["macro"]) {
			rule["macro"] = name
			return nil
		}
	}
	return badParam("macro", "unknown macro '%s'", rule["macro"])
}

// noteIPVersion adds the family that the rule's protocol and addresses tie it to.
func noteIPVersion(rule section) error {
	versions := []string{map[string]string{"icmp": "4", "icmpv6": "6", "ipv6-icmp": "6"}[rule["proto"]]}
	for _, key := range []string{"source", "dest"} {
		if addr, err := netip.ParseAddr(firstAddress.FindString(rule[key])); err == nil && addr.Is4() {
			versions = append(versions, "4")
		} else if err == nil {
			versions = append(versions, "6")
		}
		if slices.Contains(versions, "4") && slices.Contains(versions, "6") {
			return badParam(key, "detected mixed ipv4/ipv6 addresses in rule")
		}
	}
	delete(rule, "ipversion")
	if version := cmp.Or(versions...); version != "" {
		rule["ipversion"] = version
	}
	return nil
}
