"""A task with its own prompt, parser and metric. Configs name it `maths:Maths-v0`."""

import timed_envs


class Maths(timed_envs.TimedEnv):
    question = ""
    example_commands = tuple(str(number) for number in range(2, 9))

    def format_system_prompt(self, guidance):
        return f"Answer the sum with a number and nothing else. {guidance}"

    def parse_reply(self, reply):
        return reply.strip()

    def format_reply(self, command, timeout=None):
        return command

    def begin(self, options):
        a, b = self.np_random.integers(1, 5, size=2)
        self.answer, self.wrong_answers = str(a + b), frozenset()
        return timed_envs.Reply(f"What is {a} + {b}?")

    def play(self, command):
        if command == self.answer:
            self.score = 1
            return timed_envs.Reply("Right.", end="victory")
        self.wrong_answers |= {command}
        return timed_envs.Reply("Wrong.", self.wrong_answers)

    def get_metrics(self):
        return {"wrong_answers": len(self.wrong_answers)}


timed_envs.register("Maths-v0", Maths)
