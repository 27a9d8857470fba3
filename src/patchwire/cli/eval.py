from .options import Data, Json, Limit, ModelName
from .output import escape_controls, format_table, print_messages, print_result

_MAX_LISTED_CLASSES = 20


def command(model_name: ModelName, data: Data, limit: Limit = None, as_json: Json = False) -> None:
    """Score the golden model on test images."""
    from patchwire.model.data import load_data
    from patchwire.model.evaluation import evaluate
    from patchwire.model.model_file import load_model

    model = load_model(model_name)
    test = load_data(data).scoring(model, limit)
    print_messages(*test.notes)
    evaluation = evaluate(model, test)
    worst = evaluation.worst_class
    class_results = listed_results = evaluation.get_class_results()
    if len(class_results) > _MAX_LISTED_CLASSES:
        listed_results = sorted(class_results, key=lambda row: row.accuracy)[:_MAX_LISTED_CLASSES]
    leakage_text = f", about {test.training_fraction:.0%} of them training images"
    print_result(
        as_json,
        {
            "images": len(test),
            "accuracy": evaluation.accuracy,
            "balanced_accuracy": evaluation.balanced_accuracy,
            "worst_class": worst.label,
            "training_fraction": test.training_fraction,
            "classes": [row._asdict() for row in class_results],
        },
        format_table(
            ("Class" if listed_results is class_results else "Worst classes", "Images", "Accuracy"),
            [(row.label, row.images, f"{row.accuracy:.2%}") for row in listed_results],
        ),
        f"Accuracy: {evaluation.accuracy:.2%} of {len(test):,} images"
        f"{leakage_text * bool(test.training_fraction)}\n"
        f"Balanced accuracy: {evaluation.balanced_accuracy:.2%}; "
        f"the worst class is {escape_controls(worst.label)}, at {worst.accuracy:.2%}",
    )
