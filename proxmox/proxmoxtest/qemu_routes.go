package proxmoxtest

func qemuRoutes() []route { return nil }
