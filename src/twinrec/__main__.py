import sys


def main() -> None:
    try:
        from twinrec.cli import app
    except KeyboardInterrupt:  # Before the commands' own handler is in place.
        sys.exit(130)
    app.main()


if __name__ == "__main__":
    main()
