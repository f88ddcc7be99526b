package seed

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const passwordRounds = 100_000

// Settings is the format of Proxmox's own cloud-init keys, from which it generates the files itself.
type Settings proxmox.CloudInit

// Render has only the fingerprint to work out.
func (f Settings) Render(g Guest) (Seed, error) {
	settings := proxmox.CloudInit(f)
	parts := []string{"native settings", g.UUID}
	var passwordFingerprint string
	if password := string(f.Password); password != "" {
		// Whoever can read the mark can read all the other parts, so guessing must be slow.
		key, err := pbkdf2.Key(sha256.New, password, []byte("pvekit/1 "+g.UUID), passwordRounds, sha256.Size)
		if err != nil {
			return Seed{}, err
		}
		parts = append(parts, string(key))
		passwordFingerprint = stored.Fingerprint(string(key))
	}
	return Seed{
		Fingerprint: stored.Fingerprint(append(parts, keysAndValues(settings)...)...), PasswordFingerprint: passwordFingerprint,
		Parts: partsOfSettings(g.UUID, passwordFingerprint, settings), Settings: &settings,
	}, nil
}

func keysAndValues(settings proxmox.CloudInit) (texts []string) {
	values := (&proxmox.VMConfig{CloudInit: settings}).Values()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		texts = append(texts, key, values[key])
	}
	return texts
}
