"""A server's certificate, read again whenever its files change, so renewal needs no restart."""

import errno
import logging
import os
import ssl
from pathlib import Path

from berth.kube.heap import ExactReads

log = logging.getLogger(__name__)

_FILES = ("tls.crt", "tls.key")
_CLIENT_CA = "client-ca.crt"


class Certificate:
    """From a folder laid out as a TLS Secret. Making one raises OSError if it cannot be used.

    If the folder starts with a `client-ca.crt`, every caller needs a certificate signed by it.
    """

    def __init__(self, folder: Path) -> None:
        self._files = [folder / name for name in _FILES]
        self.verifies_callers = os.path.lexists(folder / _CLIENT_CA)
        if self.verifies_callers:
            self._files.append(folder / _CLIENT_CA)
        self._loaded = self._contents()
        self.context = self._current = self._load()
        self.context.sni_callback = self._choose

    def _contents(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sslobject_class = ExactReads
        certificate, key, *authorities = self._files
        context.load_cert_chain(certificate, key, password="")  # Never ask the terminal for one.
        for authority in authorities:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(authority)
            except ssl.SSLError:
                raise OSError(errno.EINVAL, "it holds no PEM certificate", str(authority)) from None
        return context

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        """Called at each handshake. A pair that is half written leaves the last good one."""
        try:
            if (contents := self._contents()) != self._loaded:
                self._loaded = contents
                self._current = self._load()
                log.info("read a new certificate")
        except OSError as error:
            log.warning("the last good certificate stays: %s", error)
        connection.context = self._current
