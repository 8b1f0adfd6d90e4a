"""What a transaction can do. Each step returns its effects, and changes nothing of the gate's."""
