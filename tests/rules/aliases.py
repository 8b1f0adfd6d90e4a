def nested_aliases(form, depth=9):
    """One line of YAML that stands for 10**depth mappings. `form` holds each level's aliases."""
    levels = (f"&a{n + 1} " + form.format(", ".join([f"*a{n}"] * 10)) for n in range(depth))
    return f"[&a0 {{a: 1, b: 1, c: 1, d: 1, e: 1}}, {', '.join(levels)}]"
