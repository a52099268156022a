"""Sign in to an MCP server: open its page, and take the redirect from the browser or pasted back."""

import asyncio
import socket
import sys
import threading
import webbrowser
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from urllib.parse import parse_qsl, urlsplit

from deephost import FabricError, RunPlan
from deephost.frontends.cli.errors import CommandError, report
from deephost.frontends.cli.output.terminal import is_interactive, print_message, print_note
from deephost.sdk import McpAccount

_PAGE = (
    b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nYou can close this page, and go back to deephost.\n"
)
_NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"


async def login(account: McpAccount, *, use_browser: bool = True) -> None:
    receiver = _Redirect(account.settings.authorization_timeout_seconds, use_browser)
    async with AsyncExitStack() as stack:
        redirect_uri = await receiver.listen(account.settings.redirect_uri, stack)
        await account.login(redirect_uri, receiver.authorize)
    print_message(f"Signed in to {account.server}.")


async def offer_sign_ins(plan: RunPlan, since: float) -> bool:
    """Offer a sign-in to each server that has asked for one since then. Returns whether any was made."""
    signed_in = False
    for name in plan.config.mcp.servers if is_interactive() else ():
        try:
            account = McpAccount(plan, name)
        except FabricError:
            continue
        if account.was_refused_since(since) and await confirm(
            f"MCP server {name!r} needs a sign-in. Do it now?"
        ):
            try:
                await login(account)
                signed_in = True
            except (CommandError, FabricError) as error:
                report(error)
    return signed_in


async def confirm(question: str) -> bool:
    from deephost.frontends.cli.conversation.prompts import Prompt

    prompt = Prompt()
    prompt.discard_typeahead()
    print_message((question, "yellow"))
    try:
        return (await prompt.read("[y]es [n]o: ")).strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        return False


def open_page(url: str) -> None:
    """Open a page in a thread, as `webbrowser` waits for some browsers to exit."""
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def _query_of(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.strip().partition("?")[2].partition("#")[0]))


class _Redirect:
    """Waits for the address that the sign-in page sends the browser to."""

    def __init__(self, timeout_seconds: float, use_browser: bool) -> None:
        self._timeout_seconds = timeout_seconds
        self._use_browser = use_browser
        self._state: str | None = None
        self._query = asyncio.Future[dict[str, str]]()

    async def listen(self, configured: str | None, stack: AsyncExitStack) -> str:
        """Listen for the redirect if it comes to this machine, and return the redirect URI."""
        address = urlsplit(configured or "http://127.0.0.1:0/callback")
        if configured and (
            address.scheme != "http" or address.hostname not in ("127.0.0.1", "localhost", "::1")
        ):
            return configured
        try:
            port = 80 if address.port is None else address.port
            if address.hostname == "::1":
                listener = socket.create_server(("::1", port), family=socket.AF_INET6)
            else:
                listener = socket.create_server(("127.0.0.1", port))
        except (OSError, ValueError) as error:
            raise CommandError(f"Cannot listen for the redirect to {address.geturl()}: {error}.") from None
        server = await asyncio.start_server(self._serve, sock=listener)
        stack.callback(server.close)
        return configured or f"http://127.0.0.1:{listener.getsockname()[1]}/callback"

    async def authorize(self, page: str) -> tuple[str, str | None]:
        self._state = _query_of(page)["state"]
        print_message("Sign in on this page:\n\n", (page, "cyan"), "\n")
        print_note(
            "If the browser is on another machine, it ends on a page that does not load. Paste its address here."
        )
        if self._use_browser:
            open_page(page)
        reader = asyncio.create_task(self._read_pasted())
        try:
            query = await asyncio.wait_for(self._query, self._timeout_seconds)
        except TimeoutError:
            raise CommandError(f"Nobody signed in within {self._timeout_seconds:g} s.") from None
        finally:
            reader.cancel()
            await asyncio.wait([reader])
        if "code" not in query:
            raise CommandError(
                f"The sign-in was refused: {query.get('error_description') or query.get('error')}."
            )
        return query["code"], query["state"]

    def _accept(self, url: str) -> bool:
        """Take an address if it belongs to this sign-in. Any page in the browser can call a local port."""
        query = _query_of(url)
        if not self._state or query.get("state") != self._state:
            return False
        if not self._query.done():
            self._query.set_result(query)
        return True

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError, asyncio.CancelledError):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode(errors="replace")
            writer.write(_PAGE if self._accept(target) else _NOT_FOUND)
        writer.close()

    async def _read_pasted(self) -> None:
        try:
            while not self._accept(await _read_line()):
                print_note("That is not the address that this sign-in ended on.")
        except KeyboardInterrupt:
            self._query.set_exception(CommandError("The sign-in was cancelled."))
        except EOFError:
            pass  # The browser may still come back.


async def _read_line() -> str:
    """Read a line from the terminal or a pipe, in a way that can be cancelled."""
    if is_interactive():
        from deephost.frontends.cli.conversation.prompts import Prompt

        return await Prompt().read("Address: ")
    result = Future[bytes]()

    def read() -> None:
        result.set_running_or_notify_cancel()
        try:
            # Unbuffered, as Python aborts at exit if a thread holds the lock of sys.stdin.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
                result.set_result(stdin.readline())
        except (OSError, ValueError, AttributeError):
            result.set_result(b"")

    threading.Thread(target=read, daemon=True).start()
    line = await asyncio.wrap_future(result)
    if not line:
        raise EOFError
    return line.decode(errors="replace")
