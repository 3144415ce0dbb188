import json

import pytest

from berth.kube.api import Access, ConfigError, find_access
from berth.kube.api.kubeconfig import Cluster, User, choose_proxy

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}


def config(name="a", cluster=None, user=None, **top):
    return json.dumps(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [
                {"name": name, "cluster": {"server": f"{name}.invalid", **(cluster or {})}}
            ],
            "users": [{"name": name, "user": user or {}}],
            **top,
        }
    )


@pytest.mark.parametrize(
    ("flag", "listed", "context", "server"),
    [
        (None, "", None, "home"),
        ("a", "b", None, "a"),
        (None, "a:b", None, "a"),
        (None, "missing::empty:b:a", None, "b"),
        (None, "a:b", "b", "b"),
        (None, "a:also-a", None, "a"),
    ],
)
def test_files_are_found_and_merged_as_kubectl_does(
    tmp_path, monkeypatch, flag, listed, context, server
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".kube").mkdir()
    files = {
        "a": config("a"),
        "b": config("b"),
        "also-a": config("a", {"server": "shadowed.invalid"}),
        "empty": "",
        ".kube/config": config("home"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    environ = {
        "HOME": str(tmp_path),
        "KUBECONFIG": listed,
        "KUBERNETES_SERVICE_HOST": "pod.invalid",
    }
    assert find_access(flag, context, environ=environ).cluster.server == f"https://{server}.invalid"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = """\
        current-context: a
        contexts: [{name: a, context: {cluster: a, user: a, namespace: team}}]
        clusters:
        - {name: unused, cluster: {server: 7}}
        - name: a
          cluster:
            server: https://a.invalid
            certificate-authority-data: |
              YW
              Jj
        users:
        - name: a
          user:
            client-key: keys/a.pem
            exec: {apiVersion: client.authentication.k8s.io/v1, command: bin/login, env: null}
    """
    (tmp_path / "config").write_text(text, encoding, newline="\r\n")
    access = find_access(tmp_path / "config")
    assert (access.namespace, access.cluster.certificate_authority_data) == ("team", b"abc")
    assert access.user.client_key == str(tmp_path / "keys/a.pem")
    assert access.user.plugin.command == str(tmp_path / "bin/login")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "config: No such file or directory"),
        ("a: 1\nb: [", "invalid YAML: did not find expected node content"),
        ("\0", "config:1: this is a binary file"),
        ("[" * 5000 + "]" * 5000, "deeper than the limit of 200 levels"),
        ("- a", "config:1: expected a mapping, got a list"),
        ("users: &a [{name: a, user: {exec: *a}}]", "*a names no complete anchor"),
        ("current-context: !!bool maybe", "no context 'maybe'"),
        ("kind: Pod", "no current-context; name one with --context"),
        (config(**{"current-context": "b"}), "no context 'b'; found: a"),
        (config(clusters=None), "no cluster 'a'; found: none"),
        (config(users=[]), "no user 'a'"),
        (config(cluster={"server": None}), "cluster 'a': Object missing required field `server`"),
        (config(cluster={"server": "ftp://a.invalid"}), "is not an http or https URL"),
        (config(cluster={"server": "https://a.invalid:port"}), "is not an http or https URL"),
        (config(cluster={"server": "https://a..invalid"}), "is not an http or https URL"),
        (config(cluster={"tls-server-name": ".invalid"}), "is not a host name"),
        (config(cluster={"certificate-authority-data": "DATA+OMITTED!"}), "Invalid base64"),
        (
            config(cluster={"certificate-authority": "ca", "insecure-skip-tls-verify": True}),
            "contradicts",
        ),
        (config(user={"token": 7}), "user 'a': Expected `str`, got `int` - at `$.token`"),
        (config(user={"auth-provider": {"name": "gcp"}}), "'gcp' is not supported; use an exec"),
        (config(user={"exec": {**PLUGIN, "apiVersion": "v1alpha1"}}), "at `$.exec.apiVersion`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, text, message):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigError) as caught:
        find_access(tmp_path / "config")
    assert str(caught.value).startswith(str(tmp_path / "config"))
    assert message in str(caught.value)


def test_no_configuration_at_all(tmp_path):
    with pytest.raises(ConfigError, match=r"no kubeconfig at .*/none; name one with --kubeconfig"):
        find_access(environ={"KUBECONFIG": str(tmp_path / "none")})


def test_a_pod_in_an_ipv6_cluster(tmp_path):
    (tmp_path / "namespace").write_text("team\n")
    environ = {"KUBECONFIG": str(tmp_path / "none"), "KUBERNETES_SERVICE_HOST": "fd00::1"}
    access = find_access(environ=environ, service_account=tmp_path)
    assert (access.cluster.server, access.namespace) == ("https://[fd00::1]:443", "team")


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("api.a.invalid", "", True),
        ("api.a.invalid", "b.invalid, .A.invalid", False),
        ("api.a.invalid", "a.invalid:443", False),
        ("api.a.invalid", "a.invalid:80", True),
        ("api.aa.invalid", "a.invalid", True),
        ("api.a.invalid", "*", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("192.0.2.1", "198.51.100.0/24", True),
        ("127.0.0.1", "", False),
    ],
)
def test_the_environments_proxy(host, exempt, proxied):
    access = Access("test", Cluster(f"https://{host}"), User())
    chosen = choose_proxy(access, {"https_proxy": "proxy.invalid:3128", "NO_PROXY": exempt})
    assert str(chosen) == ("http://proxy.invalid:3128" if proxied else "None")


def test_a_socks_proxy_is_refused_without_showing_its_password():
    cluster = Cluster("https://a.invalid", proxy_url="socks5://me:secret@proxy.invalid")
    with pytest.raises(ConfigError, match=r"^test: the proxy must be an http or https URL$"):
        choose_proxy(Access("test", cluster, User()))
