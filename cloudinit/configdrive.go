package cloudinit

import (
	"encoding/json"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// ConfigDrive returns the seed as an OpenStack config drive, built in memory, which is what cloudbase-init reads on
// Windows. The seed's meta-data and network-config must be OpenStack's JSON, as [Guest.Seed] makes them for [Windows].
// The same seed always gives the same bytes, and the limit is that of [Seed.ISO].
//
// The image has the label "config-2" and Joliet names. Its folder openstack/latest holds meta_data.json, and
// network_data.json and user_data unless they are empty. cloudbase-init reads no vendor-data, so that is left out.
func (s Seed) ConfigDrive() ([]byte, error) {
	files := []seedFile{{"meta_data.json", s.MetaData}}
	if len(s.NetworkConfig) > 0 {
		files = append(files, seedFile{"network_data.json", s.NetworkConfig})
	}
	if len(s.UserData) > 0 {
		files = append(files, seedFile{"user_data", s.UserData})
	}
	return volume{label: "config-2", folders: []string{"openstack", "latest"}, files: files, joliet: true}.image()
}

// openStack renders d as meta_data.json. cloudbase-init takes admin_username and admin_pass from "meta".
func (d MetaData) openStack() ([]byte, error) {
	return json.Marshal(struct {
		UUID     string            `json:"uuid"`
		Hostname string            `json:"hostname,omitempty"`
		Meta     map[string]string `json:"meta,omitempty"`
	}{strings.TrimSpace(d.InstanceID), trimHostname(d.Hostname), d.Extra})
}

// openStackNetwork is network_data.json.
type openStackNetwork struct {
	Links    []openStackLink   `json:"links"`
	Networks []openStackSubnet `json:"networks"`
}

type openStackLink struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	MAC  string `json:"ethernet_mac_address"`
	MTU  int    `json:"mtu,omitempty"`
}

type openStackSubnet struct {
	ID       string             `json:"id"`
	Link     string             `json:"link"`
	Type     string             `json:"type"`
	Address  string             `json:"ip_address,omitempty"`
	Netmask  string             `json:"netmask,omitempty"`
	Routes   []openStackRoute   `json:"routes,omitempty"`
	Services []openStackService `json:"services,omitempty"`
}

type openStackRoute struct {
	Network string `json:"network"`
	Netmask string `json:"netmask"`
	Gateway string `json:"gateway"`
}

type openStackService struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

func (n Network) openStack() ([]byte, error) {
	data := openStackNetwork{Links: []openStackLink{}, Networks: []openStackSubnet{}}
	for _, nic := range n.Interfaces {
		data.Links = append(data.Links, openStackLink{nic.Name, "phy", nic.MAC.String(), nic.MTU})
		for _, ipv4 := range []bool{true, false} {
			if nic.inFamily(ipv4).isSet() {
				data.Networks = append(data.Networks, nic.openStackSubnet("network"+strconv.Itoa(len(data.Networks)), ipv4))
			}
		}
	}
	return json.Marshal(data)
}

func (nic Interface) openStackSubnet(id string, ipv4 bool) openStackSubnet {
	own := nic.inFamily(ipv4)
	subnet := openStackSubnet{ID: id, Link: nic.Name, Type: either(ipv4, "ipv4", "ipv6")}
	if len(own.Addresses) == 0 {
		subnet.Type += "_dhcp"
		return subnet
	}
	subnet.Address, subnet.Netmask = own.Addresses[0].Addr().String(), netmask(own.Addresses[0])
	for _, r := range own.Routes {
		subnet.Routes = append(subnet.Routes, openStackRoute{r.To.Addr().String(), netmask(r.To), r.Via.String()})
	}
	for _, server := range nic.Nameservers { // of both families: cloudbase-init sets them for the whole NIC each time
		subnet.Services = append(subnet.Services, openStackService{"dns", server.String()})
	}
	return subnet
}

func netmask(p netip.Prefix) string {
	mask, _ := netip.AddrFromSlice(net.CIDRMask(p.Bits(), p.Addr().BitLen()))
	return mask.String()
}
