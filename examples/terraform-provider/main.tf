terraform {
  required_providers {
    pvekit = { source = "example.com/pvekit/pvekit" }
  }
}

provider "pvekit" {
  owner = "demo"
}

variable "boot_size" {
  default = "2G"
}

resource "pvekit_vm" "web" {
  count      = 3
  name       = "web-${count.index}"
  template   = "debian-13"
  cores      = 2
  memory_mib = 2048
  disks      = { boot = { size = var.boot_size } }
  user_data  = "#cloud-config\npackages: [nginx]\n"
}

output "addresses" {
  value = { for vm in pvekit_vm.web : vm.name => vm.addresses }
}
