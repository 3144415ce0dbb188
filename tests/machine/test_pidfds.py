import os
import signal

import pytest

from berth.host.daemon.main import serve
from berth.host.jobs.values import HostError
from berth.host.storage.home import Home
from berth.machine import pidfds, processes
from tests.support.processes import Child


def test_a_process_is_signalled_by_a_python_that_was_built_without_pidfds(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    with Child(["sleep", 60], tmp_path / "log") as child:
        assert not processes.signal_if(child.pid, signal.SIGKILL, lambda pid: False)
        assert processes.signal_if(child.pid, signal.SIGTERM, lambda pid: True)
        assert child.wait() == -signal.SIGTERM
        assert not processes.signal_if(child.pid, signal.SIGTERM, lambda pid: True)


@pytest.mark.parametrize("call", ["_PIDFD_OPEN", "_PIDFD_SEND_SIGNAL"])
def test_a_daemon_that_could_not_stop_its_jobs_does_not_start(monkeypatch, tmp_path, call):
    monkeypatch.setattr(pidfds, call, 9999)  # No kernel has it.
    monkeypatch.setattr(os, "umask", lambda mask: 0)
    with pytest.raises(HostError, match=r"cannot start: .* Linux 5\.3: Function not implemented"):
        serve(Home(tmp_path), None, None, None, None)
