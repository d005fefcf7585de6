"""Plays jaxnet's Go engine against Debian's gnugo, which also refuses any illegal move, and counts.

python -m experiments.go_match go.cfg runs/jobs/go/go_final.weights
"""

import itertools
import shutil
import subprocess
import sys


def ask(player: "subprocess.Popen[str]", command: str) -> str:
    assert player.stdin and player.stdout
    print(command, file=player.stdin, flush=True)
    answer = "".join(itertools.takewhile(str.strip, player.stdout))
    if not answer.startswith("="):
        raise RuntimeError(f"{command}: {answer}")
    return answer[1:].strip()


def main() -> None:
    gnugo = [shutil.which("gnugo") or "/usr/games/gnugo", "--mode=gtp", "--level=1", "--seed=1"]
    ours, theirs = (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for command in ([sys.executable, "-m", "jaxnet", "go", "engine", *sys.argv[1:]], gnugo)
    )
    with ours, theirs:
        for own, players in (("Black", (ours, theirs)), ("White", (theirs, ours))):
            moves: list[str] = []
            for player in players:
                ask(player, "clear_board")
            while moves[-2:] != ["pass"] * 2 and moves[-1:] != ["resign"]:
                turn = len(moves) % 2
                moves.append(ask(players[turn], f"genmove {'bw'[turn]}").lower())
                if moves[-1] != "resign":
                    ask(players[1 - turn], f"play {'bw'[turn]} {moves[-1]}")
            print(f"jaxnet as {own}: {ask(theirs, 'final_score')} after {len(moves)} moves", flush=True)


if __name__ == "__main__":
    main()
