package cli_test

import (
	"fmt"
	"io"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

func TestColorOnlyOnATerminal(t *testing.T) {
	f := staged(t)
	f.joined("a")
	status := func(out *os.File) {
		root := rootCommand("status", "--kubeconfig", api.KubeconfigPath(), "-n", f.namespace)
		root.SetOut(out)
		f.Expect(root.ExecuteContext(f.ctx)).To(Succeed())
		f.Expect(out.Close()).To(Succeed())
	}
	onTerminal := func() string {
		screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
		f.Expect(err).NotTo(HaveOccurred())
		defer func() { _ = screen.Close() }()
		f.Expect(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)).To(Succeed())
		number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
		f.Expect(err).NotTo(HaveOccurred())
		terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
		f.Expect(err).NotTo(HaveOccurred())
		status(terminal)
		shown, _ := io.ReadAll(screen) // A terminal that has been closed ends with an error.
		return string(shown)
	}
	colorless := And(ContainSubstring("Ready"), Not(ContainSubstring("\x1b")))

	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	f.Expect(onTerminal()).To(ContainSubstring("\x1b[32mReady\x1b[0m"))

	piped, pipe, err := os.Pipe()
	f.Expect(err).NotTo(HaveOccurred())
	status(pipe)
	f.Expect(io.ReadAll(piped)).To(colorless)

	t.Setenv("NO_COLOR", "1")
	f.Expect(onTerminal()).To(colorless)
}
