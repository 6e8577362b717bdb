"""How often a campaign reports a gain that is not there, or its interval misses the truth."""

from statistics import fmean

from benchmarks.planted.running import Campaigns, options, print_row

SEARCH_EPISODES = 900
CASES = (("flat", 100), ("flat", 20), ("additive", 100), ("additive", 20))


def main() -> None:
    campaigns = Campaigns(options(__doc__, seeds=200, first_seed=3000).parse_args())
    columns = ["landscape", "test tasks", "campaigns", "winner is not the seed", "true gain"]
    print_row([*columns, "verdict `gain`", "gain covered", "winner's score covered"], heading=True)
    for kind, size in CASES:
        outcomes = campaigns.run(kind, SEARCH_EPISODES + 2 * size, test_size=size)
        tests = [(o.test, o.score, o.score - o.seed_score) for o in outcomes if o.test]
        shares = [
            fmean(test.verdict == "gain" for test, _, _ in tests),
            fmean(test.gain.low <= gain <= test.gain.high for test, _, gain in tests),
            fmean(test.cells.both.low <= score <= test.cells.both.high for test, score, _ in tests),
        ]
        changed = sum(test.gain.high > test.gain.low for test, _, _ in tests)
        true_gain = f"{100 * fmean(gain for _, _, gain in tests):+.1f}"
        print_row(
            [kind, size, len(tests), changed, true_gain, *(f"{share:.1%}" for share in shares)]
        )


if __name__ == "__main__":
    main()
