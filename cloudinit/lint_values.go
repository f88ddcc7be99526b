package cloudinit

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// cloudConfig checks a document, and returns its top-level map if it has one.
func (l *linter) cloudConfig(data []byte) *yaml.Node {
	root := l.parse(data)
	if root == nil {
		return nil
	}
	if version := lookup(root, "version"); version != nil && version.Value == "v1alpha1" && lookup(root, "machine") != nil {
		l.drop(1, "Talos takes a config that opens with #cloud-config for none", "remove the header")
		return nil
	}
	l.topLevelKeys(root)
	for key, value := range pairs(root) {
		if !l.repeated(value, key.Value) {
			l.setting(key.Value, value)
		}
	}
	l.defaultUser(root)
	return root
}

func (l *linter) setting(key string, value *yaml.Node) {
	switch key {
	case "hostname", "fqdn", "timezone":
		l.wantText(key, value, l.warn)
	case "password":
		l.password(value)
	case "chpasswd":
		for _, user := range items(lookup(value, "users")) {
			l.password(lookup(user, "password"))
		}
	case "ssh_authorized_keys":
		l.publicKeys(value)
	case "ssh_keys":
		for name, key := range pairs(value) {
			if !strings.HasSuffix(name.Value, "_private") {
				l.notPrivate(key)
			}
		}
	case "ca_certs", "ca-certs":
		for _, cert := range items(lookup(value, "trusted")) {
			l.notPrivate(cert)
		}
	case "user":
		l.user(value)
	case "users":
		for _, user := range items(value) {
			l.user(user)
		}
	case "write_files":
		for _, file := range l.list(key, value) {
			l.file(file)
		}
	case "runcmd", "bootcmd":
		for _, command := range l.list(key, value) {
			l.command(key, command)
		}
	case "packages":
		for _, pkg := range l.list(key, value) {
			for _, word := range append(items(pkg), pkg) {
				l.wantText("a package's name or version", word, l.warn)
			}
		}
	default:
		l.surprises(value)
	}
}

// list returns the entries of a value that must be a list.
func (l *linter) list(key string, value *yaml.Node) []*yaml.Node {
	if value.Kind != yaml.SequenceNode && typeOf(value) != typeNull && !isTemplated(value) {
		l.fail(value.Line, key+" is not a list", `start each entry with "- "`)
	}
	return items(value)
}

func (l *linter) wantText(what string, value *yaml.Node, report func(line int, message, suggestion string)) {
	if t := typeOf(value); t != "" && t != typeText && t != typeNull && t != typeUnreadable {
		report(value.Line, fmt.Sprintf("YAML 1.1 reads %s as %s, not as text", what, t), quoteIt)
	}
}

// surprises finds the numbers that nobody means, such as a MAC address made only of digits.
func (l *linter) surprises(n *yaml.Node) {
	if t := typeOf(n); t == typeOctal || t == typeBase60 {
		l.wantText("the value", n, l.warn)
	}
	for i, child := range n.Content {
		if n.Kind != yaml.MappingNode || i%2 == 1 { // keys such as 00 and 01 are meant as an order
			l.surprises(child)
		}
	}
}

func (l *linter) password(value *yaml.Node) {
	if value == nil {
		return
	}
	l.wantText("the password", value, l.fail)
	switch {
	case value.Kind != yaml.ScalarNode || typeOf(value) == typeNull && !l.branches:
		l.fail(value.Line, "the password is empty, or starts with a character that means something in YAML", quoteIt)
	case value.Style == 0 && value.LineComment != "" && !strings.HasPrefix(value.LineComment, "# "):
		l.warn(value.Line, `the password ends before the " #", which starts a comment`, quoteIt)
	}
}

func (l *linter) notPrivate(value *yaml.Node) bool {
	if isPrivateKey(value.Value) {
		l.fail(value.Line, "a private key stands where a public one belongs",
			"give the public half, and replace the key if this file was shared")
		return false
	}
	return true
}

func (l *linter) publicKeys(value *yaml.Node) {
	if l.repeated(value, "as keys") {
		return
	}
	for _, key := range append(items(value), value) {
		if typeOf(key) != typeText || isTemplated(key) || !l.notPrivate(key) {
			continue
		}
		if _, problem := publicKeys(key.Value); problem != "" {
			message, suggestion, _ := strings.Cut(problem, "; ")
			l.warn(key.Line, "the entry "+message, suggestion)
		}
	}
}

func (l *linter) user(user *yaml.Node) {
	if l.repeated(user, "as a user") {
		return
	}
	l.entryKeys(user, userKeys)
	for key, value := range pairs(user) {
		switch strings.ReplaceAll(key.Value, "-", "_") {
		case "name":
			l.wantText("the user's name", value, l.fail)
		case "passwd", "plain_text_passwd", "hashed_passwd":
			l.password(value)
		case "ssh_authorized_keys":
			l.publicKeys(value)
		}
	}
}

func (l *linter) defaultUser(root *yaml.Node) {
	users := lookup(root, "users")
	if users == nil || users.Kind != yaml.SequenceNode || lookup(root, "user") != nil || l.partNumber > 0 ||
		lookup(root, "ssh_authorized_keys") == nil && lookup(root, "password") == nil {
		return
	}
	if !slices.ContainsFunc(items(users), func(user *yaml.Node) bool {
		if name := lookup(user, "name"); name != nil {
			user = name
		}
		return user.Value == "default" || isTemplated(user)
	}) {
		l.warn(users.Line, "this list switches off the default user, for whom the top-level keys and password are meant",
			`add "- default" to it`)
	}
}

func (l *linter) file(file *yaml.Node) {
	if l.repeated(file, "as a file") {
		return
	}
	l.entryKeys(file, fileKeys)
	l.wantText("the content", lookup(file, "content"), l.fail)
	switch mode := lookup(file, "permissions"); typeOf(mode) {
	case typeOctal:
		l.warn(mode.Line, "YAML 1.1 reads unquoted permissions as a number, which cloud-init's schema refuses",
			`write them in quotes, as in "0644"`)
	case typeNumber:
		l.fail(mode.Line, "YAML 1.1 reads these permissions as a decimal number, which is another mode",
			`write them in quotes, as in "0644"`)
	}
}

func (l *linter) command(key string, command *yaml.Node) {
	if command.Kind == yaml.MappingNode {
		l.fail(command.Line, `a colon and a blank make this entry a map, so none of `+key+` runs`, "put the whole command in quotes")
	}
	l.wantText("the command", command, l.fail)
	for _, arg := range items(command) {
		l.wantText("an argument", arg, l.warn)
	}
}
