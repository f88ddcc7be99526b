module github.com/pvekit/pvekit

go 1.26.0

require (
	github.com/coder/websocket v1.8.16
	github.com/go-resty/resty/v2 v2.17.2
	github.com/jarcoal/httpmock v1.4.2
	github.com/kdomanski/iso9660 v0.4.0
	github.com/klauspost/compress v1.21.0
	github.com/mikelolasagasti/xz v1.0.1
	github.com/pkg/sftp v1.13.13
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.6
	golang.org/x/crypto v0.62.0
	golang.org/x/sync v0.25.0
	pgregory.net/rapid v1.3.0
)

require (
	github.com/kr/fs v0.1.0 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)
