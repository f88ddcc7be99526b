package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// defaultCPU is what Proxmox's web interface gives a new VM. The API's own default is kvm64, on which EL9 panics.
const defaultCPU = "x86-64-v2-AES"

const customCPUPrefix = "custom-"

// cpuNeeds returns features, as Linux names them, without which a node cannot run a model. For a vendor's model they
// are only those of the x86-64 level that it reaches.
func cpuNeeds(model string) []string {
	const (
		v2  = "pni popcnt sse4_1 sse4_2 ssse3"
		aes = v2 + " aes"
		avx = aes + " avx xsave"
		v3  = avx + " abm avx2 bmi1 bmi2 f16c fma movbe"
		v4  = v3 + " avx512bw avx512cd avx512dq avx512f avx512vl"
	)
	for _, level := range []struct{ needs, prefixes string }{
		{v4, "x86-64-v4 Skylake-Server Cascadelake Cooperlake Icelake SapphireRapids GraniteRapids EPYC-Genoa EPYC-Turin"},
		{v3, "x86-64-v3 Haswell Broadwell Skylake-Client SierraForest ClearwaterForest EPYC"},
		{avx, "SandyBridge IvyBridge Opteron_G4 Opteron_G5"},
		{aes, "x86-64-v2-AES Westmere"},
		{v2, "x86-64-v2 Nehalem"},
	} {
		if slices.ContainsFunc(strings.Fields(level.prefixes), func(prefix string) bool { return strings.HasPrefix(model, prefix) }) {
			return strings.Fields(level.needs)
		}
	}
	return nil
}

// missingFeatures returns what a node lacks to run a model, and whether that could be read.
func (r *factReader) missingFeatures(ctx context.Context, node, model string) ([]string, bool) {
	needs := cpuNeeds(model)
	if len(needs) == 0 {
		return nil, true
	}
	cpu, ok := r.processor(ctx, node)
	if !ok {
		return nil, false
	}
	return slices.DeleteFunc(needs, func(feature string) bool { return slices.Contains(cpu.Flags, feature) }), true
}

func (c *vmCheck) checkCPU(ctx context.Context) {
	model := c.config.CPU.Type
	if c.create != nil && c.create.oldCPU != "" {
		c.warn(TopicSpec, "the VM gets the CPU type kvm64, on which EL9 and other new systems do not boot, since %s: set CPU.Type", c.create.oldCPU)
	}
	if model == "" || cmp.Or(c.values["arch"], c.s.cluster.arch(c.node)) != archX86 {
		return
	}
	changed := c.changesOption("cpu", "cputype")
	if changed && !c.checkCPUModel(ctx, model) {
		return
	}
	if isEmulated(c.config) || (!changed && (!c.starts || c.restarts)) { // a VM that runs has shown that it can
		return
	}
	if lacked, _ := c.missingFeatures(ctx, c.node, model); len(lacked) > 0 {
		c.cannotRun(TopicNode, invalid("%s cannot run the CPU type %s, as its processor lacks %s: choose another CPU.Type",
			c.node, model, strings.Join(lacked, ", ")))
	}
}

// checkCPUModel reports whether the model may exist.
func (c *vmCheck) checkCPUModel(ctx context.Context, model string) bool {
	node := c.node
	if online := c.s.cluster.onlineNodes(); node == "" && len(online) > 0 {
		node = online[0]
	}
	custom := strings.HasPrefix(model, customCPUPrefix)
	if model == defaultCPU || (custom && !c.holds("/nodes", "Sys.Audit")) { // the list would leave it out
		return true
	}
	models, ok := c.cpuModels(ctx, node)
	var names []string
	for _, m := range models {
		names = append(names, m.Name)
	}
	if !ok || slices.Contains(names, model) {
		return true
	}
	closest := qemuconf.Closest(model, names)
	if slices.Contains(names, customCPUPrefix+model) {
		closest = customCPUPrefix + model
	}
	c.fail(TopicSpec, invalid("CPU.Type: there is no model %q%s", model, didYouMean(closest)))
	return false
}

// chooseCPU gives a VM that is created empty the default CPU, if its spec names none and its node can run that.
func (p *Provisioner) chooseCPU(ctx context.Context, g *desired, l *listing, vm *newVM) error {
	if vm.at.Clone != nil || g.CPU.Type != "" || g.hasExtra("cpu") || cmp.Or(g.config.Extra["arch"], l.arch(vm.at.Node)) != archX86 {
		return nil
	}
	facts := p.newFactReader(false)
	lacked, ok := facts.missingFeatures(ctx, vm.at.Node, defaultCPU)
	if facts.outage != nil { // which may be over
		facts = p.newFactReader(true)
		lacked, ok = facts.missingFeatures(ctx, vm.at.Node, defaultCPU)
	}
	switch {
	case facts.outage != nil: // the VM would keep the old type for life
		return facts.outage
	case !ok:
		vm.oldCPU = "without Sys.Audit on /nodes nothing shows that its node can run " + defaultCPU
	case len(lacked) > 0:
		vm.oldCPU = vm.at.Node + " cannot run " + defaultCPU
	default:
		vm.cpu = defaultCPU
	}
	return ctx.Err()
}

// ruleOutProcessors keeps placement from the nodes that cannot run the CPU type which a config will have.
func (p *Provisioner) ruleOutProcessors(ctx context.Context, w *placementRequest, from *proxmox.VMConfig) {
	config := from.Clone()
	if w.spec.Power == PowerOff || config.Overlay(w.spec.config) != nil || isEmulated(config) {
		return
	}
	facts := p.newFactReader(false)
	for _, node := range w.cluster.onlineNodes() {
		if !allows(w.Rules, node) {
			continue
		}
		if lacked, _ := facts.missingFeatures(ctx, node, config.CPU.Type); len(lacked) > 0 {
			w.ruleOut(node, placement.CauseCPU, "cannot run the CPU type %s, as its processor lacks %s", config.CPU.Type, strings.Join(lacked, ", "))
		}
	}
}

func isEmulated(config *proxmox.VMConfig) bool { return qemuconf.Same("kvm", config.Extra["kvm"], "0") }
