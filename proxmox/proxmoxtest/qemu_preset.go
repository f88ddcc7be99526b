package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// AddVM adds a guest at once, with no task.
func (c *Cluster) AddVM(v VM) error {
	c.enter()
	defer c.leave()
	if err := c.addVM(v); err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}

func (c *Cluster) addVM(spec VM) error {
	f, err := c.presetFile(spec)
	if err != nil {
		return fmt.Errorf("VM %d: %w", spec.VMID, err)
	}
	v := c.newVM(kindFor(spec.Container), spec.VMID, spec.Node, f.Props)
	v.preset = true
	if spec.Pool != "" {
		c.pools[spec.Pool] = cmp.Or(c.pools[spec.Pool], &pool{})
		c.vmPools[v.id] = spec.Pool
	}
	if spec.Running {
		c.powerOn(v)
	}
	return nil
}

func (c *Cluster) presetFile(spec VM) (*qmconf.File, error) {
	f := c.schema().NewFile(spec.Config)
	switch err := cmp.Or(checkVMID(strconv.Itoa(spec.VMID)), c.checkNode(spec.Node)); {
	case err != nil:
		return nil, err
	case c.vms[spec.VMID] != nil:
		return nil, errors.New("the ID is taken")
	case spec.Container:
		return c.presetContainer(spec)
	}
	// Keys that this version does not know are kept, so that a test can stand in for a later one.
	for _, key := range f.Keys() {
		if _, problem := f.Schema.Check(key, f.Props[key]); problem != "" {
			return nil, fmt.Errorf("%s: %s", key, strings.Join(strings.Fields(problem), " "))
		}
	}
	for key, drive := range f.Drives(f.Props) {
		if err := c.presetDrive(spec, key, drive); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		f.Props[key] = drive.String()
	}
	for _, ref := range f.References() {
		if err := c.presetVolume(spec.Node, ref.Drive); err != nil {
			return nil, fmt.Errorf("%s: %w", ref.Key, err)
		}
	}
	if f.On("template") {
		c.makeBases(spec.Node, f, "")
	}
	c.addMACs(f.Props)
	c.addDefaults(f)
	return f, nil
}

// presetDrive makes the volume of a drive that asks for a new one.
func (c *Cluster) presetDrive(spec VM, key string, drive qmconf.Drive) error {
	plan, wanted, err := c.planDisk(spec.Node, spec.VMID, key, drive)
	if err != nil || !wanted {
		return err
	}
	v, err := plan.storage.newDisk(spec.Node, spec.VMID, plan.format, plan.name, plan.size)
	if err == nil {
		plan.record(key, drive, v)
	}
	return err
}

// presetVolume makes a disk that a drive names, unless it exists. A missing file, such as an ISO, stays missing.
func (c *Cluster) presetVolume(node string, drive qmconf.Drive) error {
	if _, _, ok := qmconf.SplitVolume(drive.File()); !ok {
		return nil
	}
	v, err := c.describeVolume(node, drive.File())
	if err != nil || v.content != "images" || v.stored() != nil {
		return err
	}
	if base, linked := strings.CutSuffix(v.name, "/"+v.key().name); linked {
		v.base = v.storage.volumes[volumeKey{v.node, base}]
	}
	return v.store().resize(cmp.Or(drive.Size(), cloudInitBytes))
}
