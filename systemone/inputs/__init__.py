"""Tables, images and PDFs, as users save them."""
