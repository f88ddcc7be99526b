package proxmoxtest

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func capabilityRoutes() []route {
	const path = "/nodes/{node}/capabilities/qemu"
	return []route{
		{method: "GET", path: path + "/cpu", local: true, handle: (*Cluster).listCPUModels},
		{method: "GET", path: path + "/machines", handle: (*Cluster).listMachines},
	}
}

// The features that each level of x86-64 adds, as Linux names them.
const (
	cpuV2    = "pni ssse3 sse4_1 sse4_2 popcnt"
	cpuV2AES = cpuV2 + " aes"
	cpuAVX   = cpuV2AES + " avx xsave"
	cpuV3    = cpuAVX + " avx2 bmi1 bmi2 f16c fma abm movbe"
	cpuV4    = cpuV3 + " avx512f avx512bw avx512cd avx512dq avx512vl"

	defaultCPUFlags = "fpu lm cx16 lahf_lm sse sse2 svm " + cpuV4
)

// cpuFamily is some built-in processor models. Of the features that they need, it has those of the levels above.
type cpuFamily struct{ vendor, needs, models string }

func cpuFamilies() []cpuFamily {
	const intel, amd = "GenuineIntel", "AuthenticAMD"
	return []cpuFamily{
		{"default", "", "host max kvm32 kvm64 qemu32 qemu64"},
		{"default", cpuV2, "x86-64-v2"},
		{"default", cpuV2AES, "x86-64-v2-AES"},
		{"default", cpuV3, "x86-64-v3"},
		{"default", cpuV4, "x86-64-v4"},
		{intel, "", "486 pentium pentium2 pentium3 coreduo core2duo Conroe Penryn"},
		{intel, cpuV2, "Nehalem Nehalem-IBRS"},
		{intel, cpuV2AES, "Westmere Westmere-IBRS"},
		{intel, cpuAVX, "SandyBridge SandyBridge-IBRS IvyBridge IvyBridge-IBRS"},
		{intel, cpuV3, `Haswell Haswell-IBRS Haswell-noTSX Haswell-noTSX-IBRS Broadwell Broadwell-IBRS Broadwell-noTSX
			Broadwell-noTSX-IBRS Skylake-Client Skylake-Client-IBRS Skylake-Client-noTSX-IBRS Skylake-Client-v4 KnightsMill`},
		{intel, cpuV4, `Skylake-Server Skylake-Server-IBRS Skylake-Server-noTSX-IBRS Skylake-Server-v4 Skylake-Server-v5
			Cascadelake-Server Cascadelake-Server-noTSX Cascadelake-Server-v2 Cascadelake-Server-v4 Cascadelake-Server-v5
			Cooperlake Cooperlake-v2 Icelake-Client Icelake-Client-noTSX Icelake-Server Icelake-Server-noTSX Icelake-Server-v3
			Icelake-Server-v4 Icelake-Server-v5 Icelake-Server-v6 SapphireRapids SapphireRapids-v2 GraniteRapids`},
		{amd, "", "athlon phenom Opteron_G1 Opteron_G2 Opteron_G3"},
		{amd, cpuAVX, "Opteron_G4 Opteron_G5"},
		{amd, cpuV3, "EPYC EPYC-IBPB EPYC-v3 EPYC-v4 EPYC-Rome EPYC-Rome-v2 EPYC-Rome-v3 EPYC-Rome-v4 EPYC-Milan EPYC-Milan-v2"},
		{amd, cpuV4, "EPYC-Genoa"},
	}
}

// listCPUModels lists what QEMU knows, whether or not the node can run it.
func (c *Cluster) listCPUModels(r *request) (any, error) {
	var rows []object
	for _, family := range cpuFamilies() {
		for name := range strings.FieldsSeq(family.models) {
			rows = append(rows, object{"name": name, "custom": 0, "vendor": family.vendor})
		}
	}
	if r.can("/nodes", "Sys.Audit") {
		for _, name := range c.customCPUs {
			rows = append(rows, object{"name": "custom-" + name, "custom": 1, "vendor": "default"})
		}
	}
	return rows, nil
}

func (c *Cluster) cpuModel(values qmconf.Props) string {
	if !values.Has("cpu") {
		return ""
	}
	cpu, _ := c.schema().Parse("cpu", values["cpu"])
	return cpu["cputype"]
}

func (c *Cluster) checkCustomCPU(values qmconf.Props) error {
	if name, custom := strings.CutPrefix(c.cpuModel(values), "custom-"); custom && !slices.Contains(c.customCPUs, name) {
		return failf("Custom cputype '%s' not found", name)
	}
	return nil
}

// checkCPUAccess checks the right to change to a custom model, as it was before qemu-server 9.1.13.
func (w *worker) checkCPUAccess(values, current qmconf.Props) error {
	if model := w.c.cpuModel(values); strings.HasPrefix(model, "custom-") && model != w.c.cpuModel(current) {
		return w.require("/nodes", "Sys.Audit")
	}
	return nil
}

// checkHardware fails when the node cannot give a VM its machine version or its processor.
func (w *worker) checkHardware(f *qmconf.File) error {
	if err := w.c.checkCustomCPU(f.Props); err != nil {
		// The server cannot read such a line, and goes on with the default model.
		w.logf("unable to parse value of 'cpu' - %v", err)
	}
	return cmp.Or(w.checkMachine(f.Option("machine")["type"]), w.checkCPUFeatures(f))
}

func (w *worker) checkCPUFeatures(f *qmconf.File) error {
	model := w.c.cpuModel(f.Props)
	if model == "" || f.Props["kvm"] == "0" {
		return nil
	}
	lacking := false
	for _, family := range cpuFamilies() {
		if !slices.Contains(strings.Fields(family.models), model) {
			continue
		}
		for feature := range strings.FieldsSeq(family.needs) {
			if !slices.Contains(w.node.CPUFlags, feature) {
				w.logf("kvm: warning: host doesn't support requested feature: %s", feature)
				lacking = true
			}
		}
	}
	if lacking {
		return w.qemuExited("kvm: Host doesn't support requested features")
	}
	return nil
}

var machineVersion = regexp.MustCompile(`^pc(?:-i440fx|-q35)?-(\d+)\.(\d+)`)

func (w *worker) checkMachine(machine string) error {
	numbers := func(name string) (version []int) {
		for _, text := range machineVersion.FindStringSubmatch(name) {
			if n, err := strconv.Atoi(text); err == nil {
				version = append(version, n)
			}
		}
		return version
	}
	if slices.Compare(numbers(machine), numbers("pc-"+w.c.qemuVersion())) > 0 {
		return failf("Installed QEMU version '%s.0' is too old to run machine type '%s', please upgrade node '%s'",
			w.c.qemuVersion(), machine, w.node.Name)
	}
	return nil
}

// listMachines lists the pinned versions from 5.0, newest first. The plain "pc" and "q35" are not among them.
func (c *Cluster) listMachines(*request) (any, error) {
	versions := strings.Fields("10.1 10.0+pve1 10.0 9.2+pve1 9.2 9.1 9.0 8.2 8.1 8.0 7.2 7.1 7.0 6.2 6.1 6.0 5.2 5.1 5.0")
	newest := slices.IndexFunc(versions, func(version string) bool { return strings.HasPrefix(version, c.qemuVersion()) })
	var rows []object
	for _, version := range versions[newest:] {
		for _, chipset := range []string{"i440fx", "q35"} {
			rows = append(rows, object{"id": "pc-" + chipset + "-" + version, "type": chipset, "version": version})
		}
	}
	return rows, nil
}
