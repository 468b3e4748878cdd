"""The `encode` command."""

from dataclasses import asdict

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.output import json_option, print_output
from graphrec.errors import UsageError


@click.command()
@click.argument("encoder", required=False)
@click.option("--remove", is_flag=True, help="Remove the encoder and its vectors.")
@json_option
def encode(encoder: str | None, remove: bool, as_json: bool) -> None:
    """Encode item text with a pretrained model. Needs the `text` extra.

    ENCODER is a name on the Hugging Face Hub or a directory, and defaults to the last one used. Items that are added
    or changed later are encoded as they are written.

    \b
    graphrec encode sentence-transformers/all-MiniLM-L6-v2
    """
    if not remove:
        result = create_client().encode_text(encoder)
        text = f"Encoded {result.encoded:,} items with {result.encoder}; {result.cached:,} were cached."
        print_output(as_json, asdict(result), text)
    elif encoder:
        raise UsageError("--remove takes no ENCODER.", field="encoder")
    else:
        vector_count = create_client().remove_text_vectors()
        print_output(as_json, {"removed": vector_count}, f"Removed {vector_count:,} text vectors.")
