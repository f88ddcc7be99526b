package snippets

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/pkg/sftp"
)

const (
	fileMode = 0o600
	// A write loses its staged file only to a rival that has finished, so few attempts are needed.
	maxAttempts = 8
)

// stagingPrefix starts with a dot, which keeps a file out of Proxmox's listings, and has a tilde, which no snippet has.
func stagingPrefix(file string) string { return "." + path.Base(file) + "~" }

// putFile makes file hold data. Then it removes what was staged before it began, which holds secrets too.
func putFile(c *sftp.Client, file string, data []byte) error {
	stale, err := stagedFiles(c, file)
	if err != nil {
		return err
	}
	for attempt := 1; !holds(c, file, data); attempt++ {
		err := replace(c, file, data)
		if err == nil {
			break
		}
		if !errors.Is(err, fs.ErrNotExist) || attempt == maxAttempts {
			return explain(err, file)
		}
	}
	_ = removeAll(c, stale) // the write is done, and RemoveSnippet tries these again
	return nil
}

func holds(c *sftp.Client, file string, data []byte) bool {
	info, err := c.Lstat(file)
	if err != nil || info.Mode() != fileMode || info.Size() != int64(len(data)) {
		return false
	}
	f, err := c.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	have := make([]byte, len(data))
	_, err = io.ReadFull(f, have)
	return err == nil && bytes.Equal(have, data)
}

// replace stages data beside file, since a rename is atomic only within one file system.
func replace(c *sftp.Client, file string, data []byte) error {
	staged := path.Join(path.Dir(file), stagingPrefix(file)+rand.Text())
	f, err := c.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err = errors.Join(fill(c, f, data), f.Close()); err == nil {
		err = c.PosixRename(staged, file)
	}
	if err != nil {
		_ = c.Remove(staged) // if the connection is gone, the next write or removal finds it
	}
	return err
}

func fill(c *sftp.Client, f *sftp.File, data []byte) error {
	if err := f.Chmod(fileMode); err != nil { // before the first byte
		return err
	}
	if _, err := f.Write(data); err != nil {
		return err
	}
	if _, ok := c.HasExtension("fsync@openssh.com"); ok {
		return f.Sync()
	}
	return nil
}

func removeFile(c *sftp.Client, file string) error {
	stale, err := stagedFiles(c, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return removeAll(c, append(stale, file))
}

func removeAll(c *sftp.Client, files []string) error {
	var errs []error
	for _, file := range files {
		if err := c.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, explain(err, file))
		}
	}
	return errors.Join(errs...)
}

func stagedFiles(c *sftp.Client, file string) (staged []string, err error) {
	entries, err := c.ReadDir(path.Dir(file))
	if err != nil {
		return nil, explain(err, file)
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stagingPrefix(file)) {
			staged = append(staged, path.Join(path.Dir(file), entry.Name()))
		}
	}
	return staged, nil
}

func explain(err error, file string) error {
	advice := "is the storage full or read-only?"
	switch {
	case errors.Is(err, fs.ErrPermission):
		advice = "let the SSH user read and write this directory"
	case errors.Is(err, fs.ErrNotExist):
		advice = "create this directory, and check that SSH reaches the right node"
	case errors.Is(err, sftp.ErrSSHFxConnectionLost):
		advice = "the call is safe to repeat"
	}
	return fmt.Errorf("in %s: %w; %s", path.Dir(file), err, advice)
}
