package proxmoxtest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// update is one write of a VM's config. Each key is saved to the pending section in turn, then that is applied, and
// nothing is rolled back.
type update struct {
	vmRights
	vm      *vm
	file    *qmconf.File
	values  qmconf.Props
	deletes []string
	reverts []string
	force   bool
	// summary is the request as the task's log shows it.
	summary string
	// hotplugFailure is what a test wants hot-plugging to fail with.
	hotplugFailure string
	// touched holds the keys to hot-plug.
	touched map[string]bool
	// bootOrder starts as the current one, so a write forgets what an earlier one left pending.
	bootOrder []string
}

func (c *Cluster) putVMConfig(r *request) (any, error) {
	u, release, err := r.beginUpdate()
	if err != nil {
		return nil, err
	}
	defer release()
	return nil, u.run(r.worker)
}

func (c *Cluster) unlinkDisks(r *request) (any, error) {
	r.values["delete"] = r.values["idlist"]
	return c.putVMConfig(r)
}

func (c *Cluster) postVMConfig(r *request) (any, error) {
	u, release, err := r.beginUpdate()
	if err != nil {
		return nil, err
	}
	upid := r.forkForVM("qmconfig", func(w *worker) error {
		defer release()
		return u.run(w)
	})
	if !r.has("background_delay") {
		return upid, nil
	}
	switch status := r.awaitFork(time.Duration(r.number("background_delay")) * time.Second); {
	case status == "":
		return upid, nil
	case status == "OK" || strings.HasPrefix(status, "WARNINGS: "):
		return nil, nil
	default:
		return nil, failf("failed to update VM %d: %s", r.vmid(), status)
	}
}

// beginUpdate makes every check that precedes the first write, and returns with the VM's lock.
func (r *request) beginUpdate() (u *update, release func(), err error) {
	u = &update{
		vmRights: vmRights{worker: r.worker, vmid: r.vmid()}, force: r.flag("force"), summary: r.updateSummary(),
		hotplugFailure: r.taskFault.hotplugFailure,
		deletes:        splitList(strings.ReplaceAll(r.text("delete"), "cdrom", "ide2")), reverts: splitList(r.text("revert")),
	}
	u.values, err = r.configValues()
	if err := cmp.Or(r.checkRootOnly("skiplock"), err); err != nil {
		return nil, nil, err
	}
	if err := u.checkRequest(); err != nil {
		return nil, nil, err
	}
	if release, err = r.lockVM(u.vmid, lockWait); err != nil {
		return nil, nil, err
	}
	if u.vm, err = r.vm(u.vmid); err == nil {
		err = r.checkUpdateLocked(u)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	r.announce("update VM %d: %s", u.vmid, u.summary)
	return u, release, nil
}

func (r *request) updateSummary() string {
	shown := qmconf.Props{}
	for name := range r.values {
		if !slices.Contains([]string{"node", "vmid", "digest", "background_delay", "import-working-storage"}, name) {
			shown[name] = r.text(name)
		}
	}
	if shown.Has("cipassword") {
		shown["cipassword"] = "<hidden>"
	}
	return summarise(shown)
}

func summarise(values qmconf.Props) string {
	var words []string
	for _, name := range values.Keys() {
		words = append(words, "-"+name, values[name])
	}
	return strings.Join(words, " ")
}

func (u *update) checkRequest() error {
	if len(u.values)+len(u.deletes)+len(u.reverts) == 0 {
		return failf("no options specified")
	}
	if err := cmp.Or(u.checkKeyLists(), u.normaliseDrives(u.values)); err != nil {
		return err
	}
	if u.c.addMACs(u.values); u.values["vmgenid"] == "1" {
		u.values["vmgenid"] = u.c.newUUID()
	}
	return cmp.Or(u.checkKeys(u.deletes), u.checkKeys(u.values.Keys()), u.checkStorage(u.values),
		eachValue(u.values, u.checkBridge))
}

func (u *update) checkKeyLists() error {
	for _, key := range u.reverts {
		if !u.c.schema().Exists(key) {
			return badParam("revert", "unknown option '%s'", key)
		}
		if u.values.Has(key) {
			return badParam("delete", "you can't use '-%s' and -revert %[1]s' at the same time", key)
		}
	}
	for _, key := range u.deletes {
		switch {
		case u.values.Has(key):
			return badParam("delete", "you can't use '-%s' and -delete %[1]s' at the same time", key)
		case slices.Contains(u.reverts, key):
			return badParam("revert", "you can't use '-delete %s' and -revert %[1]s' at the same time", key)
		case !u.c.schema().Exists(key):
			return badParam("delete", "unknown option '%s'", key)
		}
	}
	return nil
}

func (r *request) checkDigest(v *vm) error {
	if digest := r.text("digest"); digest != "" && digest != v.file.Digest() {
		return failf("checksum mismatch (file change by other user?)")
	}
	return nil
}

func (r *request) checkUpdateLocked(u *update) error {
	f, locked := u.vm.file, r.checkLockKey(u.vm)
	if f.Props["lock"] == "suspended" && slices.Contains(u.deletes, "vmstate") {
		u.deletes, locked = append(u.deletes, "lock"), nil
	}
	if err := cmp.Or(r.checkDigest(u.vm), r.checkCPUAccess(u.values, f.Props), locked); err != nil {
		return err
	}
	for _, key := range u.reverts {
		if f.Has(key) {
			u.values[key] = f.Props[key]
		} else if f.Pending.Has(key) {
			u.deletes = append(u.deletes, key)
		}
	}
	next := f.Schema.NewFile(nil)
	for _, key := range []string{"memory", "balloon"} {
		next.Props[key] = cmp.Or(u.values[key], f.Pending[key], f.Props[key])
	}
	if (u.values.Has("memory") || u.values.Has("balloon")) && next.Int("balloon", 0) > next.MemoryMiB() {
		return failf("balloon value too large (must be smaller than assigned memory)")
	}
	return nil
}

// orderSalt makes seed 0 give the order that the recorded server happened to use.
const orderSalt = 42

// inHashOrder returns the keys in an order that depends on the seed, as the server's depends on its process.
func inHashOrder(seed uint64, values qmconf.Props) []string {
	keys, ranks := values.Keys(), map[string][]byte{}
	for _, key := range keys {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", orderSalt, seed, key))
		ranks[key] = sum[:]
	}
	slices.SortFunc(keys, func(a, b string) int { return bytes.Compare(ranks[a], ranks[b]) })
	return keys
}

// run does the writes, in the handler for a PUT and in the task for a POST.
func (u *update) run(w *worker) error {
	u.worker = w
	w.logf("update VM %d: %s", u.vmid, u.summary)
	if err := w.work(1); err != nil {
		return err
	}
	u.file, u.touched, u.bootOrder = u.vm.file.Clone(), map[string]bool{}, u.vm.file.BootOrder()
	saved := func(stage func(string) error) func(string) error {
		return func(key string) error {
			u.touched[key] = true
			if err := stage(key); err != nil {
				return err
			}
			return w.c.save(u.vm, u.file)
		}
	}
	if err := addEach(u.deletes, saved(u.stageDelete)); err != nil {
		return err
	}
	if err := addEach(inHashOrder(w.c.seed, u.values), saved(u.stageValue)); err != nil {
		return err
	}
	if u.file.DropNoOps(); u.vm.running() {
		return u.hotplug()
	}
	return w.applyPending(u.vm, u.file)
}

func (u *update) stageBootOrder(order []string) {
	u.bootOrder, u.touched["boot"] = order, true
	u.file.Pending["boot"] = qmconf.PrintBootOrder(order)
}

func (u *update) stageDelete(key string) error {
	f := u.file
	value, wasPending := cmp.Or(f.Props[key], f.Pending[key]), f.Pending.Has(key)
	if !f.Has(key) && !wasPending {
		u.logf("cannot delete '%s' - not set in current configuration!", key)
		return nil
	}
	if delete(f.Pending, key); slices.Contains(u.bootOrder, key) {
		u.stageBootOrder(slices.DeleteFunc(u.bootOrder, func(device string) bool { return device == key }))
	}
	switch drive, _ := f.Schema.ParseDrive(key, value); {
	case qmconf.Family(key) == "unused" || key == "vmstate":
		return u.destroyUnused(key, value)
	case key == "tags":
		delete(f.Props, key)
		return u.checkTags(value, "")
	case qmconf.IsSlot(key) && f.On("protection"):
		return failf("can't remove drive '%s' - protection mode enabled", key)
	case qmconf.IsSlot(key):
		if err := u.checkDrive(drive); err != nil {
			return err
		}
		// Where the slot has a current drive too, the server detaches that one, and loses track of the pending volume.
		if wasPending {
			u.detach(u.vmid, f, drive)
		}
	}
	f.Deletes[key] = u.force
	return cmp.Or(u.checkDevice("delete", key, value), u.checkBridge(key, f.Props[key]))
}

// destroyUnused frees the volume of an unusedN or vmstate key at once, whether or not the VM runs.
func (u *update) destroyUnused(key, volume string) error {
	if u.file.On("protection") {
		return failf("can't remove unused disk '%s' - protection mode enabled", volume)
	}
	if err := cmp.Or(u.need("VM.Config.Disk"), u.c.checkQuorum()); err != nil {
		return err
	}
	delete(u.file.Props, key)
	return u.deallocate(u.vmid, u.file, key, qmconf.Drive{Props: qmconf.Props{"file": volume}})
}

func (u *update) stageValue(key string) error {
	f, value := u.file, u.values[key]
	if f.Pending.Has(key) && f.Pending[key] == value {
		return nil
	}
	delete(f.Deletes, key)
	switch {
	case qmconf.IsSlot(key):
		return u.stageDrive(key, value)
	case key == "boot":
		return u.stageBoot(value)
	case key == "tags":
		f.Pending[key] = u.c.tags.stored(value)
		return u.checkTags(f.Props[key], value)
	case key == "cipassword":
		f.Props[key] = hashPassword(value, f.Props["ostype"])
		return nil
	case key == "ostype" && !u.values.Has("machine") && !f.Pending.Has("machine") && !u.touched["machine"]:
		if machine := u.c.pinnedMachine(f, value); machine != "" {
			f.Pending["machine"] = machine
		}
	}
	if f.Pending[key] = value; f.Has(key) {
		if err := cmp.Or(u.checkDevice("modify", key, f.Props[key]), u.checkBridge(key, f.Props[key])); err != nil {
			return err
		}
	}
	return u.checkDevice("modify", key, value)
}

var passwordHash = regexp.MustCompile(`^\$([156]|2[ay])(\$.+){2}`)

// hashPassword stands in for crypt(3): the result has the shape of a hash, and no guest could check it.
func hashPassword(password, ostype string) string {
	if qmconf.IsWindows(ostype) || passwordHash.MatchString(password) {
		return password
	}
	return fmt.Sprintf("$5$simulate$%.43s", fmt.Sprintf("%x", sha256.Sum256([]byte(password))))
}

func (u *update) stageDrive(key, value string) error {
	f := u.file
	drive, ok := f.Schema.ParseDrive(key, value)
	if !ok { // a file name with "=" in it does not survive being printed, and the server then does nothing
		return nil
	}
	if old, ok := f.Drive(key); ok {
		if err := u.checkDrive(old); err != nil {
			return err
		}
		if key == "tpmstate0" && old.File() == drive.File() &&
			cmp.Or(old.Props["version"], "v1.2") != cmp.Or(drive.Props["version"], "v1.2") {
			return failf("cannot change TPM state version after creation")
		}
	}
	if err := cmp.Or(u.checkDrive(drive), u.c.checkQuorum()); err != nil {
		return err
	}
	if displaced, ok := f.Schema.ParseDrive(key, f.Pending[key]); ok {
		u.detach(u.vmid, f, displaced)
	}
	if _, err := u.prepareDrive(u.vmid, f, key, drive); err != nil {
		return err
	}
	if f.Pending[key] = drive.String(); drive.IsTray() && len(u.bootOrder) > 0 && !slices.Contains(u.bootOrder, key) {
		u.stageBootOrder(append(u.bootOrder, key))
	}
	return nil
}

func (u *update) stageBoot(value string) error {
	f := u.file
	boot, _ := f.Schema.Parse("boot", value)
	if f.Pending["boot"] = value; !boot.Has("order") {
		return nil
	}
	devices := splitList(boot["order"])
	for _, device := range devices {
		if !f.Has(device) && !f.Pending.Has(device) && !u.values.Has(device) || slices.Contains(u.deletes, device) {
			return failf("invalid bootorder: device '%s' does not exist'", device)
		}
	}
	if f.Pending["boot"] = qmconf.PrintBootOrder(devices); f.Has("bootdisk") {
		f.Deletes["bootdisk"] = false
	}
	return nil
}
