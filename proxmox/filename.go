package proxmox

import (
	"path"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
)

const maxFileName = 255

var (
	unsafeInFileName = regexp.MustCompile(`[^A-Za-z0-9_.-]`)
	compressedName   = regexp.MustCompile(`(?i)\.(gz|xz|zst|bz2|lzo|zip)$`)
)

var fileExtensions = map[Content][]string{
	ContentISO:               {".iso", ".img"},
	ContentImport:            {".qcow2", ".raw", ".vmdk", ".ova"},
	ContentContainerTemplate: {".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2", ".tar"},
}

// storedName returns the name that the server would give a file, which it does not report, or why it would refuse
// the file after receiving all of it.
func storedName(content Content, name string) (string, error) {
	if err := checkFileContent(content); err != nil {
		return "", err
	}
	name = transport.Trim(name)
	name = unsafeInFileName.ReplaceAllString(name[strings.LastIndexAny(name, `/\`)+1:], "_")
	switch {
	case name == "":
		return "", invalidf("the file needs a name")
	case name[0] == '.':
		return "", invalidf("file name %.300q starts with a dot, and Proxmox never lists such a file", name)
	case len(name) > maxFileName:
		return "", invalidf("file name %.40q… is longer than %d characters", name, maxFileName)
	}
	for _, extension := range fileExtensions[content] {
		if !strings.HasSuffix(strings.ToLower(name), extension) {
			continue
		}
		if content == ContentImport { // the one kind whose extension must be in lower case
			name = name[:len(name)-len(extension)] + extension
		}
		return name, nil
	}
	return "", invalidf("%s content needs a name that ends in one of %s, unlike %q%s",
		content, strings.Join(fileExtensions[content], " "), name, extensionAdvice(content, name))
}

func checkFileContent(content Content) error {
	switch {
	case content == ContentSnippets:
		return invalidf("Proxmox accepts no snippets through its API: use a seed ISO, or package snippets for SFTP")
	case fileExtensions[content] == nil:
		return invalidf("content %q cannot be uploaded or downloaded, only iso, import and vztmpl", content)
	}
	return nil
}

func extensionAdvice(content Content, name string) string {
	switch extension := strings.ToLower(path.Ext(name)); {
	case content == ContentImport && compressedName.MatchString(name):
		return "; " + unpackAdvice
	case content == ContentImport && extension == ".img":
		return "; give it the extension of its true format, which for most cloud images is .qcow2"
	case content == ContentISO && compressedName.MatchString(name):
		return "; unpack it first, or use Download with Compression and the unpacked name"
	case content == ContentISO && (extension == ".qcow2" || extension == ".raw" || extension == ".vmdk"):
		return "; a disk image is import content"
	}
	return ""
}

const unpackAdvice = "Proxmox unpacks only ISOs, and cannot create a disk from an ISO volume, " +
	"so unpack the image yourself and upload it as import content"

func fileVolume(storage string, content Content, name string) disks.VolumeID {
	return disks.VolumeID(storage + ":" + string(content) + "/" + name)
}
