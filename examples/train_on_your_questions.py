"""One GRPO step of a LoRA adapter on your own questions, with a reward function of your own."""

from datasets import Dataset
from peft import LoraConfig

from timed_envs.training.grpo import episode_reward, grpo_config, grpo_trainer


def reward_answering(episode, **_):
    return [0.1 * record.metrics["answered"] for record in episode]


questions = Dataset.from_list(
    [
        {"question": "What is 7 + 5?", "answer": "12", "budget": 0.6, "clock": "virtual:0.6"},
        {"question": "What is 6 * 7?", "answer": "42", "budget": 1.0, "clock": "virtual:1"},
    ]
).add_column("env", ["TimedReasoning-v0"] * 2)
trainer = grpo_trainer(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    args=grpo_config(
        "runs/questions", max_steps=1, num_generations=2, gradient_accumulation_steps=2
    ),
    train_dataset=questions,
    reward_funcs=[episode_reward, reward_answering],
    peft_config=LoraConfig(task_type="CAUSAL_LM"),
    max_tokens=12,
)
trainer.train()
trainer.save_model("runs/questions/adapter")  # which `--agent hf:runs/questions/adapter` plays
print(f"Trained for {trainer.state.global_step} step")
