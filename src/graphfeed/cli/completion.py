from argparse import Namespace

lazy from argcomplete.shell_integration import shellcode

from graphfeed.cli.common import Commands, add_command


def add(commands: Commands) -> None:
    parser = add_command(commands, "completion", run, "print a shell's completion script")
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "powershell"])


def run(arguments: Namespace) -> None:
    print(shellcode(["graphfeed"], shell=arguments.shell))
