package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
)

var machinePattern = regexp.MustCompile(`^(|pc|q35|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?|virt(-\d+(\.\d+)+)?(\+pve\d+)?)$`)

// checkKeys judges the keys and words to which new versions of Proxmox add. That is why the spec alone cannot.
func (c *vmCheck) checkKeys(ctx context.Context) {
	for _, write := range c.writes {
		key := write.Key
		switch {
		case write.New == "":
		case !qemuconf.KnownKey(key) && write.Old == "":
			c.unknown(ctx, "Extra[%q] is not a setting of a VM%s", key, didYouMean(qemuconf.Suggest(key)))
		case key == "allow-ksm" || key == "intel-tdx":
			c.needVersion(ctx, 9, 0, "the setting "+key)
		case key == "machine" && !machinePattern.MatchString(c.config.Machine.Type):
			c.unknown(ctx, `Machine.Type %q is not a type such as "q35", "pc" or "pc-q35-9.0"`, c.config.Machine.Type)
		case key == "cpu":
			c.checkCPUFlags(ctx)
		default:
			if err := qemuconf.Check(key, write.New); err != nil {
				c.unknown(ctx, "%s: %v", key, err)
			}
		}
	}
}

func (c *vmCheck) checkCPUFlags(ctx context.Context) {
	settable := strings.Fields("aes amd-no-ssb amd-ssbd hv-evmcs hv-tlbflush ibpb md-clear nested-virt pcid pdpe1gb spec-ctrl ssbd virt-ssbd")
	for _, flag := range c.config.CPU.Flags {
		if !slices.Contains(settable, strings.TrimLeft(flag, "+-")) {
			c.unknown(ctx, "CPU.Flags: %s is not one of %s; others need a custom model", flag, strings.Join(settable, ", "))
		}
	}
}

// unknown refuses what the versions up to 9.1 do not have. A later one has the last word.
func (c *vmCheck) unknown(ctx context.Context, format string, args ...any) {
	if _, older := c.olderThan(ctx, 9, 2); older {
		c.fail(TopicSpec, invalid(format, args...))
		return
	}
	c.warn(TopicSpec, "as of Proxmox VE 9.1, "+format, args...)
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", name)
}

// checkTopology finds settings that contradict each other. Mostly one is the spec's, and the other the template's.
func (c *vmCheck) checkTopology() {
	if _, cloned := c.g.Source.(Template); cloned && c.create != nil && c.create.at.template == nil {
		return // the template that was not found may have the other half
	}
	if c.changes("machine") && c.config.Machine.VIOMMU == "intel" && !c.isQ35() {
		c.fail(TopicSpec, invalid(`Machine.VIOMMU "intel" needs the machine type q35`))
	}
	for _, n := range sortedKeys(c.config.PCI) {
		key := fmt.Sprint("hostpci", n)
		if isOn(c.config.PCI[n].PCIe) && !c.isQ35() && c.matters(key, "machine") {
			c.cannotRun(TopicSpec, invalid("%s is PCIe, which needs the machine type q35", key))
		}
	}
	c.checkVCPUs()
	c.checkMemoryLayout()
}

func (c *vmCheck) isQ35() bool { return strings.Contains(c.config.Machine.Type, "q35") }

func isOn(flag *bool) bool { return flag != nil && *flag }

// inherits reports whether the VM has a key of which the spec says nothing.
func (c *vmCheck) inherits(key string) bool { return c.values[key] != "" && !c.g.hasExtra(key) }

func (c *vmCheck) checkVCPUs() {
	cpus, _ := size(c.config)
	resized := c.changes("cores", "sockets") || (c.create != nil && c.g.Cores+c.g.Sockets > 0)
	switch vcpus := c.config.VCPUs; {
	case vcpus > cpus && c.matters("cores", "sockets", "vcpus"):
		c.cannotRun(TopicSpec, invalid(`vcpus is %d, and the cores and sockets make only %d: set Extra["vcpus"] to "" to remove it`, vcpus, cpus))
	case vcpus < cpus && resized && c.inherits("vcpus"):
		c.warn(TopicSpec, `the guest gets only %d of its %d CPUs, since the VM has vcpus: set Extra["vcpus"] to "" to remove that`, vcpus, cpus)
	}
	limit, _ := strconv.ParseFloat(c.values["cpulimit"], 64)
	if limit > 0 && limit < float64(cpus) && resized && c.inherits("cpulimit") {
		c.warn(TopicSpec, `the guest's %d CPUs get the time of only %g, since the VM has cpulimit: set Extra["cpulimit"] to "" to remove that`,
			cpus, limit)
	}
}

// leastHotplugMiB is the memory that a VM with memory hot-plug starts from.
const leastHotplugMiB = 1024

func (c *vmCheck) checkMemoryLayout() {
	cpus, memory := size(c.config)
	_, before := size(c.s.config)
	if balloon := c.config.BalloonMiB; balloon != nil && *balloon == before && memory > before && c.inherits("balloon") {
		c.warn(TopicSpec, `a busy node may leave the guest only %d of its %d MiB, since the VM has balloon: set Extra["balloon"]`, before, memory)
	}

	var nodes []string
	nodeMemory, lastCPU := 0, 0
	for i := range 8 {
		key := fmt.Sprint("numa", i)
		if c.values[key] == "" {
			continue
		}
		options := qemuconf.Options(key, c.values[key])
		mib, _ := strconv.Atoi(options["memory"])
		nodes, nodeMemory = append(nodes, key), nodeMemory+mib
		for id := range strings.FieldsFuncSeq(options["cpus"], func(r rune) bool { return r == ';' || r == '-' }) {
			cpu, _ := strconv.Atoi(id)
			lastCPU = max(lastCPU, cpu)
		}
	}
	if !c.matters(append(nodes, "memory", "cores", "sockets", "numa", "hotplug", "hugepages")...) {
		return
	}
	numa, hotplug := isOn(c.config.NUMA), strings.Contains(c.values["hotplug"], "memory")
	refuse := func(bad bool, format string, args ...any) {
		if bad {
			c.cannotRun(TopicSpec, invalid(format, args...))
		}
	}
	refuse(hotplug && !numa, `memory hot-plug needs Extra["numa"] set to "1"`)
	refuse(hotplug && memory < leastHotplugMiB, "memory hot-plug needs %d MiB or more", leastHotplugMiB)
	refuse(hotplug && len(nodes) > 0, "memory hot-plug does not work with %s", strings.Join(nodes, ", "))
	refuse(c.values["hugepages"] != "" && !numa, `hugepages needs Extra["numa"] set to "1"`)
	refuse(numa && nodeMemory > 0 && nodeMemory != memory, "the memory is %d MiB, and that of %s is %d: change or remove them in Extra",
		memory, strings.Join(nodes, ", "), nodeMemory)
	refuse(numa && lastCPU >= cpus, "the VM has %d CPUs, and %s go up to number %d: change or remove them in Extra",
		cpus, strings.Join(nodes, ", "), lastCPU)
}

// readinessProblems finds the conditions that no guest could meet with this config.
func (g *desired) readinessProblems(config *proxmox.VMConfig) []problem {
	var err error
	switch {
	case !g.watched() || !g.needsAgent():
		return nil
	case !isOn(config.Agent.Enabled):
		err = fmt.Errorf("%w, and Ready needs it: set Agent, which takes a restart", guest.ErrAgentDisabled)
	case g.Ready.Address != "" && len(config.NICs) == 0:
		err = fmt.Errorf("%w: Ready asks for an address, and the VM has no NIC", guest.ErrCannotTell)
	default:
		return nil
	}
	return []problem{{topic: TopicSpec, err: err}}
}

// checkBootOrder looks at the order of the spec, which is written after the disks and the seed are in place.
func (c *vmCheck) checkBootOrder() {
	if c.g.boot == "" || !c.changes("boot") || len(c.config.Boot) == 0 {
		return
	}
	isDisk := c.finalDrives()
	for _, device := range c.config.Boot {
		_, isDrive := isDisk[disks.Slot(device)]
		if !isDrive && (disks.Slot(device).Valid() || c.values[device] == "") {
			c.fail(TopicSpec, invalid(`Extra["boot"] names %s, which the VM will not have`, device))
			return
		}
	}
	wantsBoot := slices.ContainsFunc(c.g.Disks, func(w disks.Want) bool { return w.Slot == disks.Boot || w.From == disks.Boot })
	if wantsBoot && !slices.ContainsFunc(c.config.Boot, func(device string) bool { return isDisk[disks.Slot(device)] }) {
		c.fail(TopicSpec, fmt.Errorf(`%w: Disks speaks of the boot disk, and Extra["boot"] names no disk: name its slot in Disks`, disks.ErrRefused))
	}
}

// finalDrives gives the slots that are taken after all steps, and whether each holds a disk.
func (c *vmCheck) finalDrives() map[disks.Slot]bool {
	isDisk := map[disks.Slot]bool{}
	for drive := range c.config.Disks.All() {
		isDisk[drive.Slot()] = drive.IsDisk()
	}
	for _, step := range c.diskSteps() {
		delete(isDisk, step.From)
		isDisk[step.Slot] = true
		if step.Kind == disks.StepDetach || step.Kind == disks.StepDestroy {
			delete(isDisk, step.Slot)
		}
	}
	if c.seeds() {
		if slot, err := c.g.seedSlot(c.config); err == nil {
			isDisk[slot] = false
		}
	}
	return isDisk
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
