package proxmoxtest

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// webSocket is a byte stream over frames, as strict as Proxmox's server, which libraries are not: a frame from the
// client must be masked, whole, uncompressed and at most 128 KiB.
type webSocket struct {
	conn   net.Conn
	in     *bufio.Reader
	unread []byte
}

const maxFrame = 128 << 10

func acceptWebSocket(conn net.Conn, in *bufio.Reader, header http.Header) *webSocket {
	sum := sha1.Sum([]byte(header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	protocol := header.Get("Sec-WebSocket-Protocol")
	if protocol != "" {
		protocol = "Sec-WebSocket-Protocol: " + protocol + "\r\n"
	}
	// If this write fails, so does the first read.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"+
		"Sec-WebSocket-Accept: %s\r\n%s\r\n", base64.StdEncoding.EncodeToString(sum[:]), protocol)
	return &webSocket{conn: conn, in: in}
}

func (ws *webSocket) Read(p []byte) (int, error) {
	for len(ws.unread) == 0 {
		opcode, payload, err := ws.readFrame()
		switch {
		case err != nil:
			return 0, err
		case opcode == 1 || opcode == 2:
			ws.unread = payload
		case opcode == 9:
			if err := ws.writeFrame(10, payload); err != nil {
				return 0, err
			}
		case opcode != 10: // a close is not answered with one
			return 0, io.EOF
		}
	}
	n := copy(p, ws.unread)
	ws.unread = ws.unread[n:]
	return n, nil
}

func (ws *webSocket) readFrame() (opcode byte, payload []byte, err error) {
	var head [2]byte
	if _, err := io.ReadFull(ws.in, head[:]); err != nil {
		return 0, nil, err
	}
	size := uint64(head[1] & 0x7f)
	if size >= 126 {
		var long [8]byte
		if _, err := io.ReadFull(ws.in, long[6*(127-size):]); err != nil {
			return 0, nil, err
		}
		size = binary.BigEndian.Uint64(long[:])
	}
	if head[0]&0xf0 != 0x80 || head[1]&0x80 == 0 || size > maxFrame {
		return 0, nil, errors.New("a fragmented, compressed, unmasked or oversized frame")
	}
	masked := make([]byte, 4+size)
	if _, err := io.ReadFull(ws.in, masked); err != nil {
		return 0, nil, err
	}
	for i := range size {
		masked[4+i] ^= masked[i%4]
	}
	return head[0] & 0x0f, masked[4:], nil
}

func (ws *webSocket) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += maxFrame {
		if err := ws.writeFrame(2, p[sent:min(sent+maxFrame, len(p))]); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}

// writeFrame makes one write, so that frames from two goroutines do not mix.
func (ws *webSocket) writeFrame(opcode byte, payload []byte) error {
	frame := []byte{0x80 | opcode}
	switch n := len(payload); {
	case n < 126:
		frame = append(frame, byte(n))
	case n <= 0xffff:
		frame = binary.BigEndian.AppendUint16(append(frame, 126), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, 127), uint64(n))
	}
	_, err := ws.conn.Write(append(frame, payload...))
	return err
}
