module github.com/pvekit/pvekit/internal/bench

go 1.26.0

replace github.com/pvekit/pvekit => ../..

require (
	github.com/luthermonson/go-proxmox v0.12.0
	github.com/pvekit/pvekit v0.0.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.25.0
)

require (
	github.com/buger/goterm v1.0.4 // indirect
	github.com/coder/websocket v1.8.16 // indirect
	github.com/diskfs/go-diskfs v1.9.3 // indirect
	github.com/djherbis/times v1.6.0 // indirect
	github.com/go-resty/resty/v2 v2.17.2 // indirect
	github.com/gorilla/websocket v1.4.2 // indirect
	github.com/jinzhu/copier v0.3.4 // indirect
	github.com/kdomanski/iso9660 v0.4.0 // indirect
	github.com/klauspost/compress v1.21.0 // indirect
	github.com/magefile/mage v1.14.0 // indirect
	github.com/mikelolasagasti/xz v1.0.1 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)
