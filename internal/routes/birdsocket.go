package routes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The codes that open the lines of BIRD's replies, the same in 1.6 and 2.
const (
	codeWelcome    = 1
	codeProtocol   = 1002
	codeFirstError = 8000
)

var errNoBird = errors.New("nothing listens at the socket")

// birdSocket is one conversation on BIRD's control socket.
type birdSocket struct {
	conn    *net.UnixConn
	lines   *bufio.Scanner
	release func() bool
}

type replyLine struct {
	code int
	text string
}

type kernelProtocol struct {
	name   string
	active bool
}

// dialBird returns errNoBird for a socket that is absent, or that a dead BIRD left.
// The conversation fails once ctx ends.
func dialBird(ctx context.Context, path string) (*birdSocket, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, errNoBird
	}
	if err != nil {
		return nil, err
	}
	b := &birdSocket{conn: conn, lines: bufio.NewScanner(conn)}
	b.release = context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })

	welcome, err := b.reply()
	if err == nil && welcome[0].code != codeWelcome {
		err = fmt.Errorf("%q is not BIRD's", welcome[0].text)
	}
	if err != nil {
		b.close()
		return nil, fmt.Errorf("waiting for a greeting: %w", err)
	}
	return b, nil
}

func (b *birdSocket) close() {
	b.release()
	_ = b.conn.Close()
}

// kernelProtocols goes by each protocol's type: its name is the operator's choice.
func (b *birdSocket) kernelProtocols() ([]kernelProtocol, error) {
	lines, err := b.command("show protocols")
	if err != nil {
		return nil, err
	}
	var protocols []kernelProtocol
	for _, line := range lines {
		// The columns are name, type, table and state, then some that vary.
		columns := strings.Fields(line.text)
		if line.code == codeProtocol && len(columns) >= 4 && columns[1] == "Kernel" {
			protocols = append(protocols, kernelProtocol{name: columns[0], active: columns[3] == "up" || columns[3] == "start"})
		}
	}
	return protocols, nil
}

// message returns what was said when the protocol was last disabled or enabled.
func (b *birdSocket) message(protocol string) (string, error) {
	lines, err := b.command("show protocols all " + quote(protocol))
	for _, line := range lines {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line.text), "Message:"); ok {
			return strings.TrimSpace(text), nil
		}
	}
	return "", err
}

// quote is for names too, which may hold characters that BIRD's symbols can't.
// BIRD's strings have no escapes.
func quote(text string) string { return `"` + text + `"` }

func (b *birdSocket) command(text string) ([]replyLine, error) {
	if _, err := io.WriteString(b.conn, text+"\n"); err != nil {
		return nil, fmt.Errorf("%s: %w", text, err)
	}
	lines, err := b.reply()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text, err)
	}
	return lines, nil
}

// reply reads up to the last line of a reply. "1002-text" is a line with more to
// come, " text" goes on under the same code, and "0000 text" is the last.
func (b *birdSocket) reply() ([]replyLine, error) {
	var lines []replyLine
	for b.lines.Scan() {
		line := b.lines.Text()
		if strings.HasPrefix(line, "+") {
			continue // an announcement, which is part of no reply
		}
		if strings.HasPrefix(line, " ") && len(lines) > 0 {
			lines = append(lines, replyLine{lines[len(lines)-1].code, line[1:]})
			continue
		}
		code, err := strconv.Atoi(line[:min(4, len(line))])
		if err != nil || len(line) < 5 {
			return nil, fmt.Errorf("%q is not a reply of BIRD's", line)
		}
		if code >= codeFirstError {
			return nil, fmt.Errorf("BIRD answered %q", line)
		}
		lines = append(lines, replyLine{code, line[5:]})
		if line[4] == ' ' {
			return lines, nil
		}
	}
	return nil, cmp.Or(b.lines.Err(), io.ErrUnexpectedEOF)
}
