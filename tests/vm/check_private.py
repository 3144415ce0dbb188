"""A private daemon's jobs, and logging out. Every command is a login, which ends with it."""

import pytest

pytestmark = pytest.mark.timeout(900)

HOLD = "berth run -d -m 64M -- sh -c 'touch up; until [ -e gate ]; do sleep 1; done'"
DENY = """polkit.addRule(function(action, subject) {
    if (action.id == "org.freedesktop.login1.set-self-linger" && subject.user == "dan")
        return polkit.Result.NO;
});"""


def set_logind(guest, kills):
    settings = f"[Login]\nUserStopDelaySec=0\nKillUserProcesses={kills}\n"
    guest.run("root", "cat > /etc/systemd/logind.conf; systemctl restart systemd-logind", settings)


def lingers(guest, user):
    return not guest.run("root", f"test -e /var/lib/systemd/linger/{user}", check=False).returncode


def survives(guest, user):
    """Job 1 still runs once logind is done with the user, and job 2 starts while they are away."""
    guest.until(f"[ -e ~{user}/up ] && ! loginctl show-user {user} -p State | grep -q =active")
    guest.run("root", f"sleep 5; touch ~{user}/gate")
    guest.until(f"[ -e ~{user}/next ]")
    guest.run(user, "berth wait 1 2")


def submit(guest, user, wrapper=""):
    both = f"{wrapper} {HOLD}; berth run -d -m 64M --after 1 -- touch next"
    return guest.run(user, both).stderr


def test_where_a_logout_spares_sessions_nothing_is_changed(guest):
    set_logind(guest, "no")
    assert submit(guest, "ada") == ""
    survives(guest, "ada")
    assert not lingers(guest, "ada")
    assert guest.json("ada", "doctor")["facts"]["logout"] == "jobs go on"
    guest.run("ada", "berth daemon stop")


def test_from_a_desktops_terminal_lingering_is_turned_on(guest):
    said = submit(guest, "bob", "systemd-run --quiet --user --scope")
    assert said.count("lingering is now on") == 1
    survives(guest, "bob")
    guest.run("bob", "berth daemon stop")


def test_where_a_logout_kills_sessions_lingering_is_turned_on(guest):
    set_logind(guest, "yes")
    pid = guest.out("cleo", "setsid nohup sleep 999 > /dev/null 2>&1 & echo $!")
    guest.until(f"[ ! -e /proc/{pid} ]")
    assert submit(guest, "cleo").count("lingering is now on") == 1
    assert lingers(guest, "cleo")
    survives(guest, "cleo")


def test_a_lingering_users_memory_is_limited_by_the_kernel(guest):
    facts = guest.json("cleo", "doctor")["facts"]
    assert "cgroup v2" in facts["memory"]
    assert "/user@1002.service/app.slice/berth-jobs-" in facts["memory"]
    hog = guest.run("cleo", "berth run -m 64M -- tail /dev/zero", check=False)
    assert (hog.returncode, "more than its 64 MiB" in hog.stderr) == (137, True)
    guest.run("cleo", "berth daemon stop")


def test_where_lingering_is_forbidden_the_administrators_command_is_given_and_helps(guest):
    guest.run("root", "cat > /etc/polkit-1/rules.d/deny.rules; systemctl restart polkit", DENY)
    with guest.logged_in("dan"):
        said = submit(guest, "dan")
        assert said.count("`sudo loginctl enable-linger dan`") == 2
        assert not lingers(guest, "dan")
        guest.run("root", "loginctl enable-linger dan")
    survives(guest, "dan")
    assert guest.run("dan", "berth run -d true; berth daemon stop").stderr == ""


def test_where_the_user_has_no_manager_to_ask_the_shared_daemon_is_advised(guest):
    guest.run("root", "systemctl --global mask dbus.socket")
    assert "`sudo berth daemon install`" in guest.run("eve", "berth run -d true").stderr
