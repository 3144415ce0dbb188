"""The `berth` program."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.platform == "linux":
        from berth import quick_run

        if (status := quick_run.run(sys.argv[2:])) is not None:
            raise SystemExit(status)
    from berth import cli

    cli.main(prog_name="berth")


if __name__ == "__main__":
    main()
