import sys


def main() -> None:
    try:
        from anabranch.cli import run_command

        run_command()
    except KeyboardInterrupt:  # It may come while the imports are still under way.
        sys.exit(130)


if __name__ == "__main__":
    main()
