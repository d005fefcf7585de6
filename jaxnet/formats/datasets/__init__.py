"""The formats in which tools and public sets store labels. Each parser gives `Annotation`s."""
