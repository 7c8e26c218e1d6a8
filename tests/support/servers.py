"""What every launcher needs: a free port, and a child process to wait for and stop."""

import signal
import socket
import subprocess
import time


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def wait_until(condition, what, timeout_s=60.0):
    """Return the condition's first true value, or fail naming `what`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s:g} s for {what}"
        time.sleep(0.05)
    return value


class Server:
    """A child process with a log file. `start` after `stop` resumes on the same port and data."""

    def __init__(self, log):
        self.log = log
        self.process = None

    def launch(self, command, ready, **options):
        """Start the command unless it is running, and block until `ready()` is true."""
        if self.process is not None:
            return
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, **options)

        def started():
            assert self.process.poll() is None, f"{command[0]} exited:\n{self.log.read_text()[-3000:]}"
            return ready()

        try:
            wait_until(started, f"{command[0]} to start", 180)
        except BaseException:
            self.end(signal.SIGKILL)
            raise

    def end(self, how):
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(120)
            self.process = None
