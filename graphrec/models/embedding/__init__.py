"""Item and node embedding models, most of them trained with skip-gram."""
